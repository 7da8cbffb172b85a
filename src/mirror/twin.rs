//! What the mirrored directory and its files share: the halves, the names, and whose fault an error is.

use std::io;
use std::sync::{Arc, OnceLock};

use super::buffers::Buffers;
use super::call::{Reach, call};
use super::heal::Healer;
use super::link::Link;
use super::names::{Names, Node};
use super::pair::Pair;
use super::table::Side;
use crate::error::Error;
use crate::vfs::{Blocks, Identity, is_out_of_descriptors};

pub struct Twin {
    pub pair: Arc<Pair>,
    pub names: Arc<Names>,
    pub healer: Arc<Healer>,
    pub buffers: Buffers,
    /// Those that suit both halves.
    pub blocks: Blocks,
    /// That of a segment, once the log is open.
    pub file_size: OnceLock<u64>,
}

/// A half, within a call.
pub type Half<'a> = (Side, &'a Arc<Link>);

impl Twin {
    pub fn lose(&self, (side, link): Half<'_>, cause: Error) {
        self.pair.lose(side, &Arc::downgrade(link), cause);
    }

    /// Takes a half out of service if its call on the file `name` has failed. It does not for a *refusal*:
    /// an error that harms nothing, and that the log has an answer to, such as `Full`.
    pub fn judge<T>(
        &self,
        half: Half<'_>,
        (action, name): (&str, &str),
        outcome: io::Result<T>,
        is_refusal: impl FnOnce(&io::Error) -> bool,
    ) -> io::Result<T> {
        outcome.map_err(|error| {
            if is_out_of_descriptors(&error) || is_refusal(&error) {
                return error;
            }
            let dir = half.1.dir();
            let passed =
                io::Error::new(error.kind(), format!("{error}, in the half {:?}", dir.path));
            let path = if name.is_empty() { dir.path.clone() } else { dir.join(name) };
            self.lose(half, Error::io(action, error).in_file(path));
            passed
        })
    }

    /// Whether `id` is what the half has had for this file all along.
    pub fn is_same_file(&self, link: &Link, (node, name): (&Node, &str), id: u128) -> bool {
        let mut ids = link.ids.lock();
        !node.is_at(name) || *ids.entry(node.number).or_insert(id) == id
    }

    pub fn is_resized(&self, node: &Node, size: u64) -> bool {
        self.file_size.get().is_some_and(|&due| size != due) && node.is_finished_segment()
    }

    /// What the halves' files are together. While there are two it has no version, so that the log does not
    /// stop for what has befallen one.
    pub fn identity(id: u128, files: &[Identity]) -> Identity {
        Identity {
            id,
            version: if let [only] = files { only.version } else { 0 },
            is_linked: files.iter().any(|file| file.is_linked),
            ..files[0]
        }
    }

    /// Takes out a half that has been moved, or whose lock has been taken. For the last, that is an error.
    pub fn check_places(self: &Arc<Self>) -> io::Result<()> {
        let twin = self.clone();
        let check = move |side, link: &Arc<Link>| {
            link.check().map_err(|error| {
                twin.lose((side, link), error.clone());
                io::Error::new(io::ErrorKind::NotFound, error)
            })
        };
        call(&self.pair, Reach::Look, check).map(drop)
    }
}
