//! What an operator, or a worn disk, does behind the log's back.

use std::io;
use std::path::Path;

use super::SimDisk;
use super::tree::{Node, normal};

/// Each of these is durable at once, and is not counted as a call.
impl SimDisk {
    /// Moves a file or a directory, as `mv` would. Whoever has it open keeps it.
    ///
    /// # Errors
    /// If `from` or the directory of `to` does not exist, or `to` is taken. Only a file may replace
    /// another.
    pub fn move_path(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.state.lock().tree.relocate(&normal(from.as_ref()), Some(&normal(to.as_ref())))
    }

    /// Deletes a file, or a directory with all in it, as `rm -r` would. Open files go on working.
    ///
    /// # Errors
    /// If there is nothing at `path`.
    pub fn delete_path(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.state.lock().tree.relocate(&normal(path.as_ref()), None)
    }

    /// Gives the file `from` a second name, as `ln` would.
    ///
    /// # Errors
    /// If `from` is no file, the directory of `to` does not exist, or `to` is taken.
    pub fn link_file(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let (to, tree) = (normal(to.as_ref()), &mut self.state.lock().tree);
        let inode = tree.file(&normal(from.as_ref()), false)?;
        match tree.find(&to)? {
            None => tree.force(&to, Some(Node::File(inode))),
            Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
        }
    }

    /// Fails every read of the 4 KiB block that holds `offset`, until it is written whole.
    ///
    /// # Errors
    /// If there is no such file.
    pub fn make_unreadable(&self, path: impl AsRef<Path>, offset: u64) -> io::Result<()> {
        let inode = self.state.lock().tree.file(&normal(path.as_ref()), false)?;
        inode.lock().make_unreadable(offset.try_into().unwrap_or(usize::MAX));
        Ok(())
    }
}
