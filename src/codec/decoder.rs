//! From a frame's checked bytes back to its records.

use std::sync::Arc;

use super::compression::{check_built_in, expand};
use super::frames::{MAX_LENGTH_BYTES, MAX_SHARED_DATA, SEALED_FRONT, SIZE_FIELD, associated_data};
use super::keyring::Keyring;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::format::keys::{GcmTag, KeyName};
use crate::format::record::{Header, MAX_PAYLOAD, Packing};
use crate::format::{Flaw, varint};
use crate::lsn::Lsn;

const IMPOSSIBLE: Flaw = Flaw::Broken("a frame's size or count is impossible");
const SPLICED: Flaw = Flaw::Broken("a sealed batch is not made of its own frames");

/// A [`Frame`] gives back buffers larger than this once a smaller frame follows.
const USUAL_CAPACITY: usize = 4 << 20;

/// The bytes of all records in a frame, by its own word. `front` is the start of its payload. It takes
/// no key and no codec.
pub fn stated_size(header: &Header, front: &[u8]) -> Result<usize, Flaw> {
    let size = u32::from_le_bytes(*front.first_chunk().ok_or(IMPOSSIBLE)?) as usize;
    let (tag, others) = (header.tag, header.tag.records() as usize - 1);
    let overhead = if tag.is_sealed() { SEALED_FRONT + size_of::<GcmTag>() } else { SIZE_FIELD };
    let most = if others == 0 { MAX_PAYLOAD } else { MAX_SHARED_DATA };
    let fitting = overhead + others..=overhead + others * MAX_LENGTH_BYTES + size.min(most);
    if size <= most && fitting.contains(&(header.len as usize)) {
        Ok(size)
    } else {
        Err(IMPOSSIBLE)
    }
}

#[derive(Clone, Default)]
pub struct Decoder {
    /// `None` for a log that is not encrypted.
    pub keyring: Option<Arc<Keyring>>,
}

/// The records of one frame, or of none. Its buffers are used again for the next.
#[derive(Default)]
pub struct Frame {
    lsn: Lsn,
    end: Lsn,
    /// Where in `data` each record starts, and where the last ends.
    bounds: Vec<u32>,
    data: Vec<u8>,
    /// A sealed body, while it is being opened.
    body: Vec<u8>,
    /// What it was sealed under, if its batch goes on in another frame.
    goes_on: Option<KeyName>,
}

impl Frame {
    /// The record at `lsn` and its end, if it is one of these.
    #[inline]
    pub fn record(&self, lsn: Lsn) -> Option<(&[u8], Lsn)> {
        let index = usize::try_from(lsn.since(self.lsn)).ok().filter(|_| lsn >= self.lsn)?;
        let [start, end, rest @ ..] = self.bounds.get(index..)? else { return None };
        let data = &self.data[*start as usize..*end as usize];
        Some((data, if rest.is_empty() { self.end } else { lsn.plus(1) }))
    }

    /// Fails if `next` takes the place of the rest of this frame's sealed batch. `None` is the end
    /// of the log.
    #[inline]
    pub fn check_followed_by(&self, at: Lsn, next: Option<&Header>) -> Result<(), Flaw> {
        let is_rest = |next: &Header| next.tag.is_sealed() && !next.tag.starts_batch();
        let is_cut = self.goes_on.is_some() && at == self.end && !next.is_some_and(is_rest);
        if is_cut { Err(SPLICED) } else { Ok(()) }
    }

    /// Takes all but what [`check_followed_by`](Self::check_followed_by) goes by.
    pub fn split_off(&mut self) -> Frame {
        let trace = Frame { end: self.end, goes_on: self.goes_on, ..Frame::default() };
        std::mem::replace(self, trace)
    }

    /// Whether it is small enough to keep when nobody is reading it.
    pub fn is_small(&self) -> bool {
        self.data.capacity().max(self.body.capacity()) <= 4 * MAX_SHARED_DATA
    }

    /// Reads the lengths at the start of `body`, and gives the rest.
    fn take_bounds<'a>(
        bounds: &mut Vec<u32>,
        mut body: &'a [u8],
        count: u64,
        size: usize,
    ) -> Option<&'a [u8]> {
        let mut at = 0;
        bounds.push(0);
        for _ in 1..count {
            let len = varint::take(&mut body, MAX_LENGTH_BYTES)? as usize;
            at = Some(at + len).filter(|&end| end <= size)?;
            bounds.push(at as u32);
        }
        bounds.push(size as u32);
        Some(body)
    }
}

impl Decoder {
    /// One without keys.
    pub fn for_log(control: &Control) -> Decoder {
        let keyring =
            control.features.keys.clone().map(|table| Keyring::new(control.layout, table));
        Decoder { keyring: keyring.map(Arc::new) }
    }

    /// The checkpoint's note as its caller gave it.
    pub fn note(&self, control: &Control) -> Result<Vec<u8>> {
        self.keyring
            .as_ref()
            .map_or_else(|| Ok(control.note.clone()), |keys| keys.open_note(control))
    }

    /// Whether this build has the frame's codec, and keys were given if it is sealed.
    pub fn can_decode(&self, header: &Header) -> bool {
        check_built_in(header.tag.packing().required()).is_ok()
            && (!header.tag.is_sealed()
                || self.keyring.as_ref().is_some_and(|keys| !keys.is_empty()))
    }

    /// Decodes a payload whose checksum has passed. The inner error is for a frame that is damaged.
    /// After either, `frame` holds no record.
    pub fn decode(
        &self,
        header: &Header,
        payload: &[u8],
        frame: &mut Frame,
    ) -> Result<Result<(), Flaw>> {
        frame.bounds.clear();
        let size = match stated_size(header, payload) {
            Ok(size) => size,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let name = header.tag.is_sealed().then(|| *key_name(payload));
        if frame.goes_on.is_some() && frame.end == header.lsn && frame.goes_on != name {
            return Ok(Err(SPLICED));
        }
        if size.max(payload.len()) <= USUAL_CAPACITY
            && frame.data.capacity().max(frame.body.capacity()) > USUAL_CAPACITY
        {
            (frame.data, frame.body) = Default::default();
        }
        let decoded = self.fill(header, (payload, size), frame);
        if let Ok(Ok(())) = decoded {
            (frame.lsn, frame.end) = (header.lsn, header.end());
            frame.goes_on = name.filter(|_| !header.tag.ends_batch());
        } else {
            frame.bounds.clear();
        }
        decoded
    }

    fn fill(
        &self,
        header: &Header,
        (payload, size): (&[u8], usize),
        frame: &mut Frame,
    ) -> Result<Result<(), Flaw>> {
        let Frame { bounds, data, body: opened, .. } = frame;
        let (tag, mut body) = (header.tag, &payload[SIZE_FIELD..]);
        if tag.is_sealed() {
            if let Err(flaw) = self.open(header, payload, opened)? {
                return Ok(Err(flaw));
            }
            body = opened;
        }
        let Some(packed) = Frame::take_bounds(bounds, body, tag.records(), size) else {
            return Ok(Err(IMPOSSIBLE));
        };
        if tag.is_sealed() && tag.packing() == Packing::None && packed.len() == size {
            // The records stay where they were opened, behind their lengths.
            let lengths = (body.len() - size) as u32;
            bounds.iter_mut().for_each(|bound| *bound += lengths);
            std::mem::swap(data, opened);
            return Ok(Ok(()));
        }
        expand((tag.packing(), packed), size, data)
    }

    fn open(
        &self,
        header: &Header,
        payload: &[u8],
        body: &mut Vec<u8>,
    ) -> Result<Result<(), Flaw>> {
        let (front, sealed) = payload.split_first_chunk().expect("its size was checked");
        let (sealed, tag) = sealed.split_last_chunk().expect("its size was checked");
        let name = key_name(payload);
        let keyring = self.keyring.as_ref().ok_or_else(|| Keyring::lacking([&name.id()]))?;
        let more = sealed.len().saturating_sub(body.len());
        body.try_reserve_exact(more).map_err(|_| Error::out_of_memory(sealed.len()))?;
        body.resize(sealed.len(), 0);
        keyring.open_frame((name, header.lsn), &associated_data(header, front), (sealed, tag), body)
    }
}

fn key_name(sealed_payload: &[u8]) -> &KeyName {
    bytemuck::from_bytes(&sealed_payload[SIZE_FIELD..SEALED_FRONT])
}
