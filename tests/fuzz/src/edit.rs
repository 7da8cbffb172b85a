//! Turns input bytes into edits. They aim at fields, because the files are mostly zeros.

use arbitrary::{Result, Unstructured};

use crate::image::{
    BLOCK, CONTROL, COPIES, HEADER, Image, PAGE, SEGMENT, integer, segment_name, segment_number,
};
use crate::sample::Sample;

/// The number of the segment that would start at the highest LSN.
const SEGMENT_LIMIT: u64 = (1 << 60) / SEGMENT;

/// Each public method makes one edit of its kind.
pub struct Editor<'a> {
    input: Unstructured<'a>,
    image: Image,
    boundaries: Vec<u64>,
    forged: bool,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(input: Unstructured<'a>, sample: &Sample, forged: bool) -> Editor<'a> {
        let boundaries = sample.boundaries.iter().copied().collect();
        Editor { input, image: sample.image.clone(), boundaries, forged }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.input.is_empty()
    }

    pub(crate) fn finish(self) -> Image {
        self.image
    }

    /// Changes a record's header or payload, or copies a header to another boundary.
    pub fn record(&mut self) -> Result<()> {
        let start = *self.input.choose(&self.boundaries)?;
        let (lsn, len) = match self.input.int_in_range(0..=7)? {
            field @ 0..6 => (start + 4 * field, 4),
            6 => (start + u64::from(self.input.arbitrary::<u16>()?), 8),
            _ => {
                let to = *self.input.choose(&self.boundaries)?;
                if let [Some(header), Some(_)] = [start, to].map(|at| self.image.read(at, HEADER)) {
                    self.image.write(to, &header);
                }
                return Ok(());
            }
        };
        self.change_stream(lsn, len)
    }

    /// Changes a frame's fields in its tag, or the start of its payload: its size, its key, its
    /// lengths and what is compressed.
    pub fn frame(&mut self) -> Result<()> {
        let start = *self.input.choose(&self.boundaries)?;
        let (lsn, len) = match self.input.int_in_range(0..=4)? {
            byte @ 0..3 => (start + 4 + byte, 1),
            3 => (start + HEADER as u64, 4),
            _ => {
                let offset = HEADER as u64 + u64::from(self.input.arbitrary::<u8>()?);
                (start + offset, *self.input.choose(&[1, 2, 4])?)
            }
        };
        self.change_stream(lsn, len)
    }

    /// Changes the features of both control copies, or of a segment's header.
    pub fn extension(&mut self) -> Result<()> {
        let end = *self.input.choose(&[2960, 2960, BLOCK])?;
        let offset = self.input.int_in_range(2800..=end - 1)?;
        let (len, change) = (*self.input.choose(&[1, 2, 4, 8])?, self.change()?);
        let name = if self.input.ratio(3, 4)? { CONTROL.to_owned() } else { self.name()? };
        for copy in &COPIES[..if name == CONTROL { 2 } else { 1 }] {
            change.apply(self.image.bytes(&name, copy + offset, len));
        }
        Ok(())
    }

    /// Changes a segment's header.
    pub fn segment(&mut self) -> Result<()> {
        let names: Vec<_> =
            self.image.files.keys().filter(|name| segment_number(name).is_some()).collect();
        let name = self.input.choose(&names)?.to_string();
        let (offset, len) = self.field(64)?;
        self.change()?.apply(self.image.bytes(&name, offset, len));
        Ok(())
    }

    /// Changes one copy of the control block, or both alike.
    pub fn control(&mut self) -> Result<()> {
        let copies = *self.input.choose(&[&COPIES[..], &COPIES[..1], &COPIES[1..]])?;
        // The fixed fields, or as far as the second slot.
        let usual_end = *self.input.choose(&[112, 368 + 2 * 76])?;
        let ((offset, len), change) = (self.field(usual_end)?, self.change()?);
        for copy in copies {
            change.apply(self.image.bytes(CONTROL, copy + offset, len));
        }
        Ok(())
    }

    /// Makes any of the edits above, or one to whole files.
    pub fn directory(&mut self) -> Result<()> {
        match self.input.int_in_range(0..=10)? {
            0 => self.record()?,
            1 => self.segment()?,
            2 => self.control()?,
            3 => {
                let name = self.name()?;
                self.image.files.remove(&name);
            }
            4 => {
                let (name, len) = (self.name()?, self.input.int_in_range(0..=2 * SEGMENT + PAGE)?);
                self.image.files.entry(name).or_default().resize(len as usize, 0);
            }
            5 => {
                let (from, to) = (self.name()?, self.name()?);
                let content = self.image.files.get(&from).cloned().unwrap_or_default();
                self.image.files.insert(to, content);
            }
            6 => {
                let (name, offset) = self.sector()?;
                let len = self.input.int_in_range(1..=16)? * 512;
                self.image.bytes(&name, offset, len).fill(self.input.arbitrary()?);
            }
            7 => {
                let ((from, from_offset), (to, to_offset)) = (self.sector()?, self.sector()?);
                let block = self.image.bytes(&from, from_offset, BLOCK).to_vec();
                let target = self.image.bytes(&to, to_offset, block.len());
                target.copy_from_slice(&block[..target.len()]);
            }
            8 => self.frame()?,
            9 => self.extension()?,
            _ => self.move_to_limit()?,
        }
        Ok(())
    }

    /// Renumbers the log to lie around the highest LSN, which takes too many edits to find.
    fn move_to_limit(&mut self) -> Result<()> {
        if !self.forged || self.image.moved != 0 {
            return Ok(());
        }
        let by = SEGMENT_LIMIT - self.input.int_in_range(1..=8)?;
        let renamed = |name: String| {
            segment_number(&name).map_or(name, |number| segment_name(number.wrapping_add(by)))
        };
        for (name, content) in std::mem::take(&mut self.image.files) {
            let name = renamed(name);
            self.image.files.insert(name.clone(), content);
            if segment_number(&name).is_some() {
                Change::Add(by).apply(self.image.bytes(&name, 32, 8));
            }
        }
        for (offset, unit) in [(56, SEGMENT), (72, SEGMENT), (80, 1), (88, 1), (96, SEGMENT)] {
            for copy in COPIES {
                Change::Add(by * unit).apply(self.image.bytes(CONTROL, copy + offset, 8));
            }
        }
        self.image.moved = by;
        Ok(())
    }

    fn name(&mut self) -> Result<String> {
        Ok(match self.input.int_in_range(0..=12)? {
            number @ 0..8 => segment_name(number + self.image.moved),
            8 => segment_name(self.input.arbitrary()?),
            9 => CONTROL.into(),
            10 => "control.new".into(),
            11 => self.input.choose(&["lock", "control.copying"])?.to_string(),
            _ => "notes.wal".into(),
        })
    }

    fn sector(&mut self) -> Result<(String, usize)> {
        Ok((self.name()?, usize::from(self.input.arbitrary::<u8>()?) * 512))
    }

    /// The offset and length of an integer in a sealed block, mostly below `usual_end`.
    fn field(&mut self, usual_end: usize) -> Result<(usize, usize)> {
        let end = if self.input.ratio(7, 8)? { usual_end } else { BLOCK };
        Ok((self.input.choose_index(end / 4)? * 4, *self.input.choose(&[4, 8])?))
    }

    fn change_stream(&mut self, lsn: u64, len: usize) -> Result<()> {
        let change = self.change()?;
        if let Some(mut bytes) = self.image.read(lsn, len) {
            change.apply(&mut bytes);
            self.image.write(lsn, &bytes);
        }
        Ok(())
    }

    fn change(&mut self) -> Result<Change> {
        // libFuzzer copies values that it sees compared into the input, and so could `Set` a
        // checksum. Damage that is to stay an accident must not.
        Ok(match self.input.int_in_range(0..=if self.forged { 6 } else { 2 })? {
            0 => Change::Flip(self.input.arbitrary()?),
            1 => Change::Add(i64::from(self.input.arbitrary::<i8>()?) as u64),
            2 => Change::Set(0),
            3 => Change::Set(self.input.arbitrary()?),
            4 => Change::Set(self.input.arbitrary::<u8>()?.into()),
            5 => Change::Set(self.input.choose(&self.boundaries)? + self.image.moved * SEGMENT),
            _ => {
                let power = 1u64 << self.input.int_in_range(0..=63)?;
                Change::Set(power.wrapping_add_signed(*self.input.choose(&[0, -1, -2, -4, -8, 1])?))
            }
        })
    }
}

#[derive(Clone, Copy)]
enum Change {
    Flip(u64),
    Add(u64),
    Set(u64),
}

impl Change {
    /// `field` is a little-endian integer of up to eight bytes.
    fn apply(self, field: &mut [u8]) {
        let value = match self {
            Change::Flip(bits) => integer(field) ^ bits,
            Change::Add(amount) => integer(field).wrapping_add(amount),
            Change::Set(value) => value,
        };
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
    }
}
