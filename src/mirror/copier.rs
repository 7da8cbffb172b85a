//! Makes a half that is out of service like the survivor, while the log goes on.
//!
//! It copies in *passes*. Each takes the backlog, and whatever the log changes meanwhile forms the next. A
//! piece that was read during a write, or from a file that has been reused, is thus copied again or
//! removed. The control file comes last, so the half never vouches for more than it has.

use std::ops::Range;
use std::sync::Arc;

use super::link::{Link, Place};
use super::names::{Backlog, Tracker, WHOLE};
use super::served::{Served, View};
use crate::error::{Context, ErrorKind, Result};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::read::{Scanner, walk};
use crate::space::erase_past;
use crate::store::{self, CONTROL, Draft, Handle, Listing, Purpose, Source, is_refusal};
use crate::vfs::{AlignedBuf, OpenMode, SyncKind};

const PIECE: u64 = 1 << 20;

pub struct Copier {
    /// Before the files, since closing those may hang.
    pub backlog: Tracker,
    pub link: Arc<Link>,
    /// The survivor's files, and this half's.
    from: Arc<Source>,
    to: Arc<Source>,
    erases: bool,
    /// What is still to be checked in the survivor before anything is overwritten.
    unchecked: Range<Lsn>,
    /// Whether the half's control file vouches for what it may lack, and so has to go first.
    drops_control: bool,
    /// What is left of this pass, and the file that is being copied.
    pass: Backlog,
    file: Option<(Handle, Range<u64>)>,
    buffer: AlignedBuf,
}

impl Copier {
    /// `view` was taken after `backlog` was begun.
    pub fn new(
        (survivor, link): (&Place, Arc<Link>),
        (backlog, view): (Tracker, &View),
        erases: bool,
    ) -> Result<Copier> {
        let layout = view.control.layout;
        let from = survivor.source(layout, view.io, Purpose::Salvage)?;
        let to = link.place.source(layout, view.io, Purpose::Checking)?;
        let buffer = AlignedBuf::new(PIECE as usize, layout.page_size)?;
        let (unchecked, pass) = (Range::default(), Backlog::new());
        let mut copier = Copier {
            backlog,
            link,
            from,
            to,
            erases,
            unchecked,
            drops_control: false,
            pass,
            file: None,
            buffer,
        };
        copier.plan(view).map(|()| copier)
    }

    /// Puts into the backlog all that the half cannot be trusted to have. It is trusted up to its own
    /// mark, which no failed sync has touched, if that is of this history.
    fn plan(&mut self, View { control, written, .. }: &View) -> Result<()> {
        let (layout, listing) = (control.layout, Listing::of(self.link.dir())?);
        let mark = match listing.has_control.then(|| store::read_control(self.link.dir())) {
            Some(Err(error)) if error.kind() != ErrorKind::Damaged => return Err(error),
            own => own.and_then(Result::ok).and_then(|own| {
                let is_ours = (own.layout, own.history) == (layout, control.history);
                (is_ours && own.mark <= *written).then_some(own.mark)
            }),
        };
        let (trusted, mut first_touched) = (mark.unwrap_or(Lsn::ZERO), *written);
        for name in self.backlog.names.all().keys() {
            let Some(number) = SegmentNo::parse(name.as_ref()) else { continue };
            let start = layout.start_of(number);
            let range = if number < control.oldest() {
                if self.erases { WHOLE } else { Range::default() }
            } else if start >= trusted || !self.is_sound(number)? {
                first_touched = first_touched.min(start);
                WHOLE
            } else if trusted < layout.end_of(number) {
                first_touched = first_touched.min(trusted);
                layout.file_offset(trusted)..WHOLE.end
            } else {
                continue;
            };
            self.backlog.add(name, range);
        }
        if !listing.segments.is_empty() {
            let from = if first_touched >= trusted { trusted } else { Lsn::ZERO };
            self.unchecked = from.max(control.first())..*written;
        }
        self.drops_control = listing.has_control && (mark.is_none() || first_touched < trusted);
        Ok(())
    }

    fn is_sound(&self, number: SegmentNo) -> Result<bool> {
        match self.to.checked_header(number) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            header => header.map(|_| true),
        }
    }

    /// Checks some of the records that will be copied, and tells whether that is done. The half may have
    /// the only sound copy of one that is bad.
    pub fn check_survivor(&mut self, served: &Served, view: &View) -> Result<bool> {
        let Range { start, end } = self.unchecked;
        let (start, end) = (start.max(view.control.first()), end.min(view.written));
        if start < end {
            let mut scanner = Scanner::new(self.from.clone(), view.control.epoch, start);
            let flaw = walk(&mut scanner, (start.plus(4 * PIECE).min(end), end), |_, _| {})?;
            let is_kept = || {
                served.view().is_some_and(|now| {
                    now.control.epoch == view.control.epoch && now.control.first() <= start
                })
            };
            match flaw {
                None => self.unchecked.start = scanner.position(),
                Some(flaw) if is_kept() => return Err(scanner.damage(flaw.into())),
                Some(_) => {}
            }
            return Ok(false);
        }
        if std::mem::take(&mut self.drops_control) {
            self.link.dir().remove(CONTROL)?;
            self.link.dir().sync()?;
        }
        Ok(true)
    }

    /// Gives the size of the new pass. It first removes what the log has, to make room.
    pub fn begin_pass(&mut self) -> Result<u64> {
        let bytes = self.backlog_bytes();
        self.pass = self.backlog.take();
        let listing = Listing::of(self.link.dir())?;
        for number in listing.segments {
            if self.backlog.names.get(&number.file_name()).is_none() {
                self.remove(number)?;
            }
        }
        listing.requests.iter().try_for_each(|name| self.link.dir().remove(name)).map(|()| bytes)
    }

    pub fn backlog_bytes(&self) -> u64 {
        self.backlog.bytes(self.to.files.layout.file_size())
    }

    fn remove(&self, number: SegmentNo) -> Result<()> {
        if self.erases {
            erase_past(&self.to.files, number, Lsn::ZERO)?;
        }
        self.link.dir().remove(&number.file_name())
    }

    /// Copies one piece, and tells whether the pass is over, and durable.
    pub fn step(&mut self) -> Result<bool> {
        let Some((mut handle, range)) = self.file.take() else {
            let Some((name, range)) = self.pass.pop_first() else {
                return self.link.dir().sync().map(|()| true);
            };
            let number = SegmentNo::parse(name.as_ref());
            self.file = number.map_or(Ok(None), |number| self.open(number, range))?;
            return Ok(false);
        };
        if range.is_empty() {
            return self.to.files.sync(&handle, SyncKind::Full).map(|()| false);
        }
        let piece = &mut self.buffer[..(range.end - range.start).min(PIECE) as usize];
        self.from.read_raw(handle.number, piece, range.start)?;
        self.to.files.write_at(&mut handle, [piece], range.start)?;
        self.file = Some((handle, range.start + piece.len() as u64..range.end));
        Ok(false)
    }

    /// Gives the half a file of the survivor's size, and the blocks to copy for `range`.
    fn open(
        &self,
        number: SegmentNo,
        mut range: Range<u64>,
    ) -> Result<Option<(Handle, Range<u64>)>> {
        let (from, to, name) = (&self.from.files, &self.to.files, number.file_name());
        let Some(node) = self.backlog.names.get(&name) else { return Ok(None) };
        let size = match from.open(number, OpenMode::READ) {
            Err(_) if !node.is_at(&name) => {
                self.backlog.add(&name, range);
                return Ok(None);
            }
            handle => from.size(&handle?)?,
        };
        store::replace_linked(&self.to, [number].into_iter())?;
        let mut handle = to.open(number, OpenMode::CREATE)?;
        let own_size = to.size(&handle)?;
        if own_size > size {
            drop(handle);
            self.remove(number)?;
            handle = to.open(number, OpenMode::CREATE)?;
        }
        if own_size != size && size > 0 {
            let path = to.path(number);
            match handle.file.allocate(size).context("allocate a segment", &path) {
                Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                Ok(()) if range.is_empty() => {}
                _ => range = WHOLE,
            }
        }
        to.own_blocks(&handle)?;
        let block = from.block.max(to.block);
        let end = range.end.min(size).next_multiple_of(block).min(size - size % block);
        Ok(Some((handle, range.start - range.start % block..end)))
    }

    /// The last pass, while no change is made. It tells whether the half now holds everything, and has the
    /// log's files open. `is_paused` tells whether changes are still held back.
    pub fn finish(&mut self, is_paused: impl Fn() -> bool) -> Result<bool> {
        let is_draft = |name: &String| name != CONTROL && SegmentNo::parse(name.as_ref()).is_none();
        if self.backlog.names.all().keys().any(is_draft) {
            return Ok(false);
        }
        self.begin_pass()?;
        while !self.step()? {}
        let dir = self.link.dir();
        let draft = Draft::of_control(&self.from.files.dir, dir)?;
        // A later one would vouch for records that have not been copied.
        if !is_paused() {
            return draft.discard().map(|()| false);
        }
        draft.publish()?;
        dir.sync()?;
        for (number, (node, mode)) in self.backlog.names.handles() {
            let Some(path) = node.name().map(|name| dir.join(&name)) else { continue };
            let open = |direct| dir.vfs().open(&path, OpenMode { create: false, direct, ..mode });
            let file =
                open(mode.direct).or_else(|it| if is_refusal(&it) { open(false) } else { Err(it) });
            match file.context("open a file", &path) {
                Err(_) if !is_paused() => return Ok(false),
                file => self.link.files.lock().insert(number, file?.into()),
            };
        }
        Ok(true)
    }
}
