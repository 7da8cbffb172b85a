//! The files that each half in service has, and what has changed in them while a half is caught up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::format::segment::SegmentNo;
use crate::store::{CONTROL, Listing};
use crate::vfs::OpenMode;

pub const WHOLE: Range<u64> = 0..u64::MAX;
const HARDEST_BRAKE: u32 = 16;

/// For each file, a range that covers all its bytes that are to be copied. An empty one only asks that
/// the file exist.
pub type Backlog = BTreeMap<String, Range<u64>>;

/// One file, whatever its name.
pub struct Node {
    pub number: u64,
    /// It was created, and has not been synced since. It orders nothing.
    is_new: AtomicBool,
    /// `None` once it is removed; and whether a call is changing that.
    name: Mutex<(Option<String>, bool)>,
}

impl Node {
    pub fn name(&self) -> Option<String> {
        self.name.lock().0.clone()
    }

    /// Asked after a half did not have the file under `name`: whether it should have had.
    pub fn is_at(&self, name: &str) -> bool {
        matches!(&*self.name.lock(), (Some(own), false) if own == name)
    }

    pub fn set_moving(&self, is_moving: bool) {
        self.name.lock().1 = is_moving;
    }

    pub fn is_new(&self) -> bool {
        self.is_new.load(Relaxed)
    }

    pub fn note_synced(&self) {
        self.is_new.store(false, Relaxed);
    }

    pub fn is_finished_segment(&self) -> bool {
        !self.is_new() && self.name().is_some_and(|name| SegmentNo::parse(name.as_ref()).is_some())
    }
}

#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    nodes: BTreeMap<String, Arc<Node>>,
    handles: BTreeMap<u64, (Arc<Node>, OpenMode)>,
    last_number: u64,
    /// It never names a file that is gone, so it is no larger than `nodes`.
    backlog: Option<Backlog>,
    /// The number of the tracker that it belongs to.
    tracker: u64,
    /// How many times as long as it took a write then rests, so that the backlog shrinks.
    brake: u32,
}

impl Table {
    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn note(&mut self, name: &str, range: Range<u64>) {
        if let Some(backlog) = self.backlog.as_mut().filter(|_| self.nodes.contains_key(name)) {
            let known = backlog.entry(name.to_owned()).or_default();
            if Range::is_empty(known) {
                *known = range;
            } else if !range.is_empty() {
                *known = known.start.min(range.start)..known.end.max(range.end);
            }
        }
    }

    fn unbind(&mut self, name: &str) -> Option<Arc<Node>> {
        self.backlog.iter_mut().for_each(|backlog| _ = backlog.remove(name));
        self.nodes.remove(name).inspect(|node| *node.name.lock() = (None, false))
    }

    fn bind(&mut self, name: &str, node: Arc<Node>) {
        self.unbind(name);
        *node.name.lock() = (Some(name.to_owned()), false);
        self.nodes.insert(name.to_owned(), node);
        self.note(name, WHOLE);
    }
}

impl Names {
    pub fn of(listing: &Listing) -> Names {
        let names = Names::default();
        let segments = listing.segments.iter().map(|number| number.file_name());
        for name in segments.chain(listing.has_control.then(|| CONTROL.to_owned())) {
            let node = names.new_node();
            node.note_synced();
            names.bind(&name, node);
        }
        names
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.0.lock().nodes.get(name).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Node>> {
        self.0.lock().nodes.clone()
    }

    /// One with no name yet.
    pub fn new_node(&self) -> Arc<Node> {
        let number = self.0.lock().number();
        Arc::new(Node { number, is_new: true.into(), name: Mutex::default() })
    }

    pub fn bind(&self, name: &str, node: Arc<Node>) {
        self.0.lock().bind(name, node);
    }

    /// Takes note that `from` has been renamed, or with no `to` removed.
    pub fn rename(&self, from: &str, to: Option<&str>) {
        let mut table = self.0.lock();
        if let (Some(node), Some(to)) = (table.unbind(from), to) {
            table.bind(to, node);
        }
    }

    pub fn add_handle(&self, node: &Arc<Node>, mode: OpenMode) -> u64 {
        let mut table = self.0.lock();
        let number = table.number();
        table.handles.insert(number, (node.clone(), mode));
        number
    }

    pub fn remove_handle(&self, number: u64) {
        self.0.lock().handles.remove(&number);
    }

    pub fn handles(&self) -> BTreeMap<u64, (Arc<Node>, OpenMode)> {
        self.0.lock().handles.clone()
    }

    /// Called once the change has been made, so that a copy which began sooner is made again.
    pub fn note_change(&self, node: &Node, range: Range<u64>) {
        let mut table = self.0.lock();
        if let Some(name) = table.backlog.as_ref().and_then(|_| node.name()) {
            table.note(&name, range);
        }
    }

    /// Starts a backlog, in place of any other.
    pub fn track(self: &Arc<Self>) -> Tracker {
        let mut table = self.0.lock();
        (table.backlog, table.brake, table.tracker) = (Some(Backlog::new()), 0, table.number());
        Tracker { names: self.clone(), number: table.tracker }
    }

    pub fn brake(&self) -> u32 {
        self.0.lock().brake
    }

    pub fn release_brake(&self) {
        self.0.lock().brake = 0;
    }
}

/// One try's backlog. It has no effect once a later try has begun.
pub struct Tracker {
    pub names: Arc<Names>,
    number: u64,
}

impl Tracker {
    fn with<T: Default>(&self, act: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.names.0.lock();
        if table.tracker == self.number { act(&mut table) } else { T::default() }
    }

    pub fn brake_harder(&self) {
        self.with(|table| table.brake = (table.brake * 2).clamp(1, HARDEST_BRAKE));
    }

    pub fn add(&self, name: &str, range: Range<u64>) {
        self.with(|table| table.note(name, range));
    }

    pub fn take(&self) -> Backlog {
        self.with(|table| table.backlog.replace(Backlog::new()).unwrap_or_default())
    }

    /// How many bytes the backlog holds, if no file is larger than `file_size`.
    pub fn bytes(&self, file_size: u64) -> u64 {
        self.with(|table| {
            let ranges = table.backlog.iter().flat_map(Backlog::values);
            ranges.map(|range| range.end.min(file_size).saturating_sub(range.start)).sum()
        })
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.with(|table| (table.backlog, table.brake) = (None, 0));
    }
}
