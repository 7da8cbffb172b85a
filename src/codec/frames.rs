//! Making frames. They are laid out and compressed before the reservation, and sealed after it,
//! since a seal depends on the position. They are sealed here, so the ring never holds their plaintext.

use super::compression::Compressor;
use super::keyring::Sealer;
use super::plain::Sink;
use crate::error::{Error, Result};
use crate::format::keys::{GcmTag, KeyName};
use crate::format::record::{HEADER_BYTES, Header, MAX_FRAME_RECORDS, Packing, Tag};
use crate::format::{crc, varint};

/// The most data in a frame of more than one record.
pub const MAX_SHARED_DATA: usize = 64 << 10;
/// The size of the data, and in a sealed frame the name of its key, come before the body.
pub const SIZE_FIELD: usize = size_of::<u32>();
pub const SEALED_FRONT: usize = SIZE_FIELD + size_of::<KeyName>();
pub const MAX_LENGTH_BYTES: usize = 3;

/// One batch's frames.
#[derive(Clone, Default)]
pub struct Frames {
    /// Their payloads, back to back.
    bytes: Vec<u8>,
    /// Each one's tag, and the length of its payload.
    frames: Vec<(Tag, usize)>,
}

impl Frames {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.frames.clear();
    }

    /// The bytes that they take in the log.
    #[inline]
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64 + HEADER_BYTES * self.frames.len() as u64
    }

    /// For each record, how far its end lies past its LSN.
    pub fn steps(&self) -> impl Iterator<Item = u64> {
        self.frames.iter().flat_map(|&(tag, len)| {
            let others = tag.records() - 1;
            std::iter::repeat_n(1, others as usize).chain([HEADER_BYTES + len as u64 - others])
        })
    }

    /// Adds the records that have these `lengths`, and lie back to back in `data`.
    pub fn build(
        &mut self,
        mut data: &[u8],
        lengths: impl Iterator<Item = usize>,
        compressor: Option<&Compressor>,
        sealer: Option<&Sealer>,
    ) -> Result<()> {
        let mut lengths = lengths.peekable();
        while let Some(mut last) = lengths.next() {
            let (start, mut count, mut size) = (self.bytes.len(), 1, last);
            let most = data.len().min(last.max(MAX_SHARED_DATA));
            let room = SEALED_FRONT + MAX_FRAME_RECORDS * MAX_LENGTH_BYTES + size_of::<GcmTag>();
            let room = room + compressor.map_or(most, |compressor| compressor.room_for(most));
            self.bytes.try_reserve(room).map_err(|_| Error::out_of_memory(room))?;

            self.bytes.extend([0; SIZE_FIELD]);
            self.bytes.extend(sealer.map_or(&[][..], |sealer| bytemuck::bytes_of(&sealer.name)));
            while let Some(next) =
                lengths.next_if(|next| count < MAX_FRAME_RECORDS && size + next <= MAX_SHARED_DATA)
            {
                varint::put(&mut self.bytes, std::mem::replace(&mut last, next) as u64);
                (count, size) = (count + 1, size + next);
            }
            self.bytes[start..][..SIZE_FIELD].copy_from_slice(&(size as u32).to_le_bytes());

            let own = data.split_off(..size).expect("the lengths add up to the data");
            let packing =
                compressor.map_or(Ok(Packing::None), |it| it.shrink(own, &mut self.bytes))?;
            if packing == Packing::None {
                self.bytes.extend_from_slice(own);
            }
            self.bytes.extend(sealer.iter().flat_map(|_| GcmTag::default()));
            let place = Tag::data(start == 0, lengths.peek().is_none());
            let tag = place.into_frame(count, packing, sealer.is_some());
            self.frames.push((tag, self.bytes.len() - start));
        }
        Ok(())
    }

    /// Seals them in place, so they have to be built again before another call. Tells how many
    /// records they hold.
    pub fn write(&mut self, sealer: Option<&Sealer>, sink: &mut impl Sink) -> u64 {
        let mut rest = &mut self.bytes[..];
        for &(tag, len) in &self.frames {
            // Or the frames that are left would all be sealed with one nonce.
            if sink.is_abandoned() {
                break;
            }
            let payload = rest.split_off_mut(..len).expect("built");
            let header = sink.next_header(len, tag);
            if let Some(sealer) = sealer {
                let (front, sealed) = payload.split_first_chunk_mut().expect("built");
                let (body, tag) = sealed.split_last_chunk_mut().expect("built");
                *tag = sealer.seal_frame(header.lsn, &associated_data(&header, front), body);
            }
            sink.put_header(&Header { payload_crc: crc::of(payload), ..header });
            sink.put(payload);
        }
        self.frames.iter().map(|(tag, _)| tag.records()).sum()
    }
}

/// All that a sealed frame has in the clear, less its checksums.
pub fn associated_data(header: &Header, front: &[u8; SEALED_FRONT]) -> [u8; 16 + SEALED_FRONT] {
    let mut data = [0; 16 + SEALED_FRONT];
    data[..16].copy_from_slice(&header.front());
    data[16..].copy_from_slice(front);
    data
}
