//! Simulated directories. They promise only what POSIX does: a change of names is atomic, and
//! durable once its own directory has been synced.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::inode::Inode;

pub type SharedInode = Arc<Mutex<Inode>>;

#[derive(Clone)]
pub enum Node {
    File(SharedInode),
    Dir,
}

fn same(left: Option<&Node>, right: Option<&Node>) -> bool {
    match (left, right) {
        (Some(Node::File(left)), Some(Node::File(right))) => Arc::ptr_eq(left, right),
        (Some(Node::Dir), Some(Node::Dir)) | (None, None) => true,
        _ => false,
    }
}

type Names = BTreeMap<OsString, Node>;

/// One name, and what it stood for before and after.
type Binding = (OsString, Option<Node>, Option<Node>);

#[derive(Default)]
struct Directory {
    /// Stays the same when the directory is moved.
    id: u64,
    stable: Names,
    visible: Names,
    /// Each change with its number.
    pending: Vec<(u64, Vec<Binding>)>,
}

fn apply(names: &mut Names, change: Vec<Binding>) {
    for (name, _, after) in change {
        match after {
            Some(node) => names.insert(name, node),
            None => names.remove(&name),
        };
    }
}

/// The directories by path from the root, which is the empty path.
pub struct Tree {
    dirs: BTreeMap<PathBuf, Directory>,
    pub changes: u64,
}

/// All paths start at the one root, however they are written.
pub fn normal(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory.into())
}

impl Tree {
    pub fn new() -> Tree {
        Tree { dirs: BTreeMap::from([Default::default()]), changes: 0 }
    }

    fn dir(&mut self, path: &Path) -> io::Result<&mut Directory> {
        if !self.dirs.contains_key(path) {
            let is_file = self.find(path)?.is_some();
            return Err(if is_file {
                io::ErrorKind::NotADirectory
            } else {
                io::ErrorKind::NotFound
            }
            .into());
        }
        Ok(self.dirs.get_mut(path).expect("just found"))
    }

    pub fn find(&mut self, path: &Path) -> io::Result<Option<Node>> {
        let (parent, name) = split(path)?;
        Ok(self.dir(parent)?.visible.get(name).cloned())
    }

    pub fn file(&mut self, path: &Path, create: bool) -> io::Result<SharedInode> {
        match self.find(path)? {
            Some(Node::File(inode)) => Ok(inode),
            Some(Node::Dir) => Err(io::ErrorKind::IsADirectory.into()),
            None if create => {
                let inode = SharedInode::default();
                self.bind(&[(path, Some(Node::File(inode.clone())))]).map(|()| inode)
            }
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn list(&mut self, path: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.dir(path)?.visible.keys().cloned().collect())
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        if self.dirs.contains_key(path) || self.find(path)?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.bind(&[(path, Some(Node::Dir))])?;
        self.dirs.insert(path.to_owned(), Directory { id: self.changes, ..Directory::default() });
        Ok(())
    }

    pub fn dir_id(&mut self, path: &Path) -> io::Result<u64> {
        Ok(self.dir(path)?.id)
    }

    /// Where the directory with this id is now.
    pub fn path_of(&self, id: u64) -> io::Result<&Path> {
        let found = self.dirs.iter().find(|(_, dir)| dir.id == id);
        found.map(|(path, _)| &**path).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Points one name at `node`, or removes it, durably. Changes to other names stay pending.
    pub fn force(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let dir = self.dir(parent)?;
        for names in [&mut dir.stable, &mut dir.visible] {
            apply(names, vec![(name.to_owned(), None, node.clone())]);
        }
        for (_, change) in &mut dir.pending {
            change.retain(|(other, ..)| other != name);
        }
        dir.pending.retain(|(_, change)| !change.is_empty());
        Ok(())
    }

    /// Moves a file, or a directory with all below it, durably. With no target it is deleted.
    pub fn relocate(&mut self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let node = self.find(from)?.ok_or(io::ErrorKind::NotFound)?;
        if let Some(to) = to {
            match (&node, self.find(to)?) {
                _ if to.starts_with(from) => return Err(io::ErrorKind::InvalidInput.into()),
                (_, None) | (Node::File(_), Some(Node::File(_))) => self.force(to, Some(node))?,
                _ => return Err(io::ErrorKind::AlreadyExists.into()),
            }
        }
        let place = |(path, dir): (PathBuf, Directory)| match path.strip_prefix(from) {
            Ok(rest) => to.map(|to| (normal(&to.join(rest)), dir)),
            Err(_) => Some((path, dir)),
        };
        self.dirs = std::mem::take(&mut self.dirs).into_iter().filter_map(place).collect();
        self.force(from, None)
    }

    /// How many names a file has.
    pub fn links(&self, inode: &SharedInode) -> usize {
        let nodes = self.dirs.values().flat_map(|dir| dir.visible.values());
        nodes.filter(|node| matches!(node, Node::File(other) if Arc::ptr_eq(inode, other))).count()
    }

    /// Changes several names of one directory atomically. The change is pending until a sync.
    pub fn bind(&mut self, names: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let (parent, number) = (split(names[0].0)?.0, self.changes);
        let dir = self.dir(parent)?;
        let mut change = Vec::new();
        for (path, node) in names {
            let (own_parent, name) = split(path)?;
            if own_parent != parent {
                return Err(io::ErrorKind::CrossesDevices.into());
            }
            change.push((name.to_owned(), dir.visible.get(name).cloned(), node.clone()));
        }
        apply(&mut dir.visible, change.clone());
        dir.pending.push((number, change));
        self.changes += 1;
        Ok(())
    }

    /// Makes durable the pending changes of the directory `path` that are numbered below `changes`.
    pub fn sync(&mut self, path: &Path, changes: u64) -> io::Result<()> {
        let dir = self.dir(path)?;
        let covered = dir.pending.partition_point(|(number, _)| *number < changes);
        dir.pending.drain(..covered).for_each(|(_, change)| apply(&mut dir.stable, change));
        Ok(())
    }

    /// Keeps the unsynced changes that `survives` picks, unless they build on one that was lost.
    pub fn cut(&mut self, survives: &mut dyn FnMut(&Path) -> bool) {
        // A parent sorts before its children, so it is settled by the time they are judged.
        for (path, mut dir) in std::mem::take(&mut self.dirs) {
            if path.parent().is_some() && !matches!(self.find(&path), Ok(Some(Node::Dir))) {
                continue;
            }
            for (_, change) in dir.pending.drain(..) {
                let fits = change
                    .iter()
                    .all(|(name, before, _)| same(dir.stable.get(name), before.as_ref()));
                if survives(&path.join(&change[0].0)) && fits {
                    apply(&mut dir.stable, change);
                }
            }
            dir.visible = dir.stable.clone();
            self.dirs.insert(path, dir);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (PathBuf, &SharedInode)> {
        self.dirs.iter().flat_map(|(path, dir)| {
            dir.visible.iter().filter_map(move |(name, node)| match node {
                Node::File(inode) => Some((path.join(name), inode)),
                Node::Dir => None,
            })
        })
    }
}
