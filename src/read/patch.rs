//! Pieces one record together from copies of the log, each of which may be damaged in it.
//!
//! A *splice* reads one copy up to a *joint*, another from there, and so on. The record's checksums
//! judge each splice, and each wrong one passes once in 2^32. So at most 2^15 splices of a payload are
//! tried, the likeliest first, and a wrong payload is taken for at most one such record in 131,072.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::repeat;
use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

use super::window::Window;
use crate::error::Result;
use crate::format::crc;
use crate::format::record::{Epoch, HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat};
use crate::lsn::Lsn;
use crate::store::Source;

const MOST_JOINTS: usize = 8;
/// For each number of joints.
const MOST_SPLICES: u64 = 1 << 12;
/// How much of each copy is compared at a time.
const STEP: u64 = 64 << 10;
const SECTOR: u64 = 512;

pub struct Patch {
    pub header: Header,
    /// The record's whole range in order, each piece with the index of a copy in which it is sound.
    pub pieces: Vec<(Range<Lsn>, usize)>,
}

/// Makes the record at `at`, which ends by `limit`, from `copies`. Those are read for salvage. An
/// earlier copy is preferred. `None` if no splice within the bound is valid.
pub fn piece_together(
    copies: &[Arc<Source>],
    epoch: Epoch,
    at: Lsn,
    limit: Lsn,
) -> Result<Option<Patch>> {
    if copies.is_empty() || limit.since(at) < HEADER_BYTES {
        return Ok(None);
    }
    let format = HeaderFormat::new(copies[0].files.layout.log_id);
    let mut windows = Vec::from_iter(copies.iter().cloned().map(Window::new));
    let (range, mut versions) = (at..at.plus(HEADER_BYTES), Vec::new());
    side_by_side(&mut windows, &range, |_, bytes| {
        versions.extend(bytes.iter().map(|b| b.to_vec()))
    })?;

    // A stale copy can hold a valid header of another record, so there may be several.
    let mut headers: Vec<(Header, Splice)> = Vec::new();
    let candidates = distinct(&versions);
    let joints = likeliest_joints(&mut windows, &range, &candidates)?;
    search(&candidates, &joints, &mut |splice| {
        let mut bytes = [0; HEADER_SIZE];
        for (piece, copy) in splice.pieces(&range) {
            let piece = piece.start.since(at) as usize..piece.end.since(at) as usize;
            bytes[piece.clone()].copy_from_slice(&versions[copy][piece]);
        }
        if let Ok(header) = format.decode(at, &bytes)
            && epoch.admits(&header, 0)
            && epoch.check_kind(&header).is_ok()
            && header.end() <= limit
            && headers.iter().all(|(known, _)| *known != header)
        {
            headers.push((header, splice.clone()));
        }
        !headers.is_empty() && !splice.turns.is_empty()
    });

    for (header, mut front) in headers {
        let Some(back) = splice_payload(&mut windows, &header)? else { continue };
        if front.turns.is_empty() && versions[front.first] == versions[back.first] {
            front.first = back.first;
        }
        let mut pieces = Vec::from_iter(front.pieces(&range));
        for (piece, copy) in back.pieces(&(range.end..header.end())) {
            match pieces.last_mut() {
                Some((last, same)) if *same == copy => last.end = piece.end,
                _ if piece.is_empty() => {}
                _ => pieces.push((piece, copy)),
            }
        }
        return Ok(Some(Patch { header, pieces }));
    }
    Ok(None)
}

/// The copy to start in, and each joint with the copy to go on in.
#[derive(Clone)]
struct Splice {
    first: usize,
    turns: Vec<(Lsn, usize)>,
}

/// A place where copies differ, with each one's byte there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Joint {
    lsn: Lsn,
    bytes: Vec<u8>,
}

impl Joint {
    /// A splice need not leave a copy before the first byte that is bad in it.
    fn turns_from(&self, from: usize, copies: &[usize]) -> impl Iterator<Item = usize> {
        copies.iter().copied().filter(move |&to| self.bytes[to] != self.bytes[from])
    }
}

impl Splice {
    fn last(&self) -> usize {
        self.turns.last().map_or(self.first, |&(_, copy)| copy)
    }

    fn pieces(&self, range: &Range<Lsn>) -> impl Iterator<Item = (Range<Lsn>, usize)> {
        let starts = [(range.start, self.first)].into_iter().chain(self.turns.iter().copied());
        let ends = self.turns.iter().map(|&(joint, _)| joint).chain([range.end]);
        starts.zip(ends).map(|((start, copy), end)| (start..end, copy))
    }
}

fn splice_payload(windows: &mut [Window], header: &Header) -> Result<Option<Splice>> {
    let range = header.payload_start()..header.end();
    let whole = checksums_up_to(windows, range.start, &[range.end])?.remove(0);
    if let Some(first) = whole.iter().position(|&crc| crc == header.payload_crc) {
        return Ok(Some(Splice { first, turns: Vec::new() }));
    }
    let mut candidates = distinct(&whole);
    // A copy that has only zeros here, as one without the file does, would crowd out likelier splices.
    if candidates.len() > 2 {
        let of_zeros = !multiply(!0, factor_for(header.len.into()));
        candidates.retain(|&copy| whole[copy] != of_zeros);
    }
    let joints = likeliest_joints(windows, &range, &candidates)?;
    let mut sorted = Vec::from_iter(joints.iter().map(|joint| joint.lsn));
    sorted.sort();
    // A checksum is linear. So the bytes of one copy up to a joint have a share in the checksum of
    // the whole, and a splice is judged from those shares without reading anything.
    let mut shares = checksums_up_to(windows, range.start, &sorted)?;
    for (of_copies, &joint) in shares.iter_mut().zip(&sorted) {
        let factor = factor_for(range.end.since(joint));
        of_copies.iter_mut().for_each(|share| *share = multiply(*share, factor));
    }
    Ok(search(&candidates, &joints, &mut |splice| {
        let (mut crc, mut before) = (whole[splice.last()], splice.first);
        for &(joint, after) in &splice.turns {
            let shares = &shares[sorted.partition_point(|&other| other < joint)];
            (crc, before) = (crc ^ shares[before] ^ shares[after], after);
        }
        crc == header.payload_crc
    }))
}

/// The index of each value that no earlier one equals.
fn distinct<T: PartialEq>(values: &[T]) -> Vec<usize> {
    (0..values.len()).filter(|&index| !values[..index].contains(&values[index])).collect()
}

/// Shows `visit` what each copy has in `range`, a step at a time.
fn side_by_side(
    windows: &mut [Window],
    range: &Range<Lsn>,
    mut visit: impl FnMut(Lsn, &[&[u8]]),
) -> Result<()> {
    let mut from = range.start;
    while from < range.end {
        let to = from.plus(STEP).min(range.end);
        windows.iter_mut().try_for_each(|window| window.get(from, to, to).map(drop))?;
        visit(from, &Vec::from_iter(windows.iter().map(|window| window.held(from, to))));
        from = to;
    }
    Ok(())
}

/// For each of the rising `ends`, the checksum of each copy from `start` to there.
fn checksums_up_to(windows: &mut [Window], mut start: Lsn, ends: &[Lsn]) -> Result<Vec<Vec<u32>>> {
    let (mut running, mut all) = (vec![0; windows.len()], Vec::new());
    for &end in ends {
        side_by_side(windows, &(start..end), |_, bytes| {
            running.iter_mut().zip(bytes).for_each(|(crc, bytes)| *crc = crc::extend(*crc, bytes));
        })?;
        all.push(running.clone());
        start = end;
    }
    Ok(all)
}

/// The places in `range` where the damage of one of `copies` may begin, the likeliest first.
///
/// That is wherever two differ, and the longer they have agreed just before, the likelier. Agreeing
/// on zeros counts for little, since a zeroed span does that too. One copy's damage can also begin
/// just where another's ends: a few bytes after that began, or at the end of a run of lost bytes, a
/// sector or a file.
fn likeliest_joints(
    windows: &mut [Window],
    range: &Range<Lsn>,
    copies: &[usize],
) -> Result<Vec<Joint>> {
    /// The weight of agreeing on one byte other than zero.
    const BYTE: u64 = 1 << 10;
    let pairs = copies.iter().flat_map(|&a| copies.iter().map(move |&b| (a, b, 0u64)));
    let mut agreements = Vec::from_iter(pairs.filter(|(a, b, _)| a < b));
    // For each copy, how many of its last bytes are zero where another's are not.
    let mut blanks = vec![0; copies.len()];
    let (mut best, mut has_differed, mut bonus) = (BinaryHeap::new(), false, 0);
    let segment = windows[0].source.files.layout.segment_size;
    side_by_side(windows, range, |from, bytes| {
        for (index, lsn) in (0..bytes[0].len()).map(|index| (index, from.plus(index as u64))) {
            if lsn.offset_in(SECTOR) == 0 {
                bonus = bonus.max(if lsn.offset_in(segment) == 0 { BYTE << 30 } else { BYTE / 2 });
            }
            let mut weight = None;
            for (a, b, agreed) in &mut agreements {
                match (bytes[*a][index], bytes[*b][index]) {
                    (0, 0) => *agreed += 1,
                    (a, b) if a == b => *agreed += BYTE,
                    _ => weight = weight.max(Some(replace(agreed, (16 * BYTE).min(*agreed) / 2))),
                }
            }
            for (blank, &copy) in blanks.iter_mut().zip(copies) {
                match bytes[copy][index] {
                    0 => *blank += u64::from(weight.is_some()),
                    _ => bonus = bonus.max(take(blank).saturating_sub(1) * BYTE),
                }
            }
            let Some(weight) = weight.map(|weight| weight + take(&mut bonus)) else { continue };
            // A joint at the first difference gives nothing that starting in the other copy does not.
            if !replace(&mut has_differed, true) {
                continue;
            }
            let is_full = best.len() == MOST_SPLICES as usize / 2;
            if is_full && best.peek().is_some_and(|&(Reverse(least), _)| least >= weight) {
                continue;
            }
            let bytes = bytes.iter().map(|bytes| bytes[index]).collect();
            best.push((Reverse(weight), Joint { lsn, bytes }));
            if is_full {
                best.pop();
            }
        }
    })?;
    Ok(best.into_sorted_vec().into_iter().map(|(_, joint)| joint).collect())
}

/// The first splice that `is_right`. Those with fewer joints go first, and the more joints a splice
/// has, the fewer of the likeliest it chooses from.
fn search(
    copies: &[usize],
    joints: &[Joint],
    is_right: &mut dyn FnMut(&Splice) -> bool,
) -> Option<Splice> {
    let likeliest = |number: usize| {
        let mut joints = Vec::from_iter(&joints[..number]);
        joints.sort();
        joints
    };
    let numbers = Vec::from_iter(1..=joints.len());
    (0..=MOST_JOINTS).find_map(|count| {
        let is_affordable =
            |&number: &_| splices(copies, &likeliest(number), count) <= MOST_SPLICES;
        let joints = likeliest(numbers.partition_point(is_affordable));
        copies.iter().find_map(|&first| {
            let mut splice = Splice { first, turns: Vec::new() };
            complete(&mut splice, (copies, &joints), count, is_right).then_some(splice)
        })
    })
}

/// Tries each way to add `count` of `joints` to `splice`, and leaves it at the first that `is_right`.
fn complete(
    splice: &mut Splice,
    (copies, joints): (&[usize], &[&Joint]),
    count: usize,
    is_right: &mut dyn FnMut(&Splice) -> bool,
) -> bool {
    if count == 0 {
        return is_right(splice);
    }
    let current = splice.last();
    for (index, joint) in joints.iter().enumerate().take((joints.len() + 1).saturating_sub(count)) {
        for copy in joint.turns_from(current, copies) {
            splice.turns.push((joint.lsn, copy));
            if complete(splice, (copies, &joints[index + 1..]), count - 1, is_right) {
                return true;
            }
            splice.turns.pop();
        }
    }
    false
}

/// How many splices have `count` of `joints`.
fn splices(copies: &[usize], joints: &[&Joint], count: usize) -> u64 {
    // By the number of joints so far, and by the copy that they end in.
    let mut ways = vec![vec![0u64; copies.last().map_or(0, |last| last + 1)]; count + 1];
    copies.iter().for_each(|&copy| ways[0][copy] = 1);
    for joint in joints {
        for (used, &from) in (0..count).rev().flat_map(|used| repeat(used).zip(copies)) {
            for to in joint.turns_from(from, copies) {
                ways[used + 1][to] = ways[used + 1][to].saturating_add(ways[used][from]);
            }
        }
    }
    ways[count].iter().fold(0, |all, &more| all.saturating_add(more))
}

/// The product of two polynomials, modulo that of CRC-32C. The highest bit stands for x^0.
fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for bit in (0..u32::BITS).rev() {
        product ^= right * (left >> bit & 1);
        right = right >> 1 ^ (0x82f6_3b78 * (right & 1));
    }
    product
}

/// What multiplies a checksum's share in a longer run when `bytes` more follow: x^(8 * bytes).
fn factor_for(bytes: u64) -> u32 {
    let (mut factor, mut square) = (1 << 31, 1 << 23);
    for bit in 0..u64::BITS - bytes.leading_zeros() {
        if bytes >> bit & 1 == 1 {
            factor = multiply(factor, square);
        }
        square = multiply(square, square);
    }
    factor
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_search_tries_more_splices_than_the_bound() {
        let joint = |at: u64| Joint {
            lsn: at.into(),
            bytes: (0..70).map(|copy| (copy % (2 + at % 5)) as u8).collect(),
        };
        let joints = Vec::from_iter((0..3000).map(joint));
        for copies in [1, 2, 3, 5, 70] {
            let mut tried = 0;
            search(&Vec::from_iter(0..copies), &joints, &mut |splice| {
                tried += u64::from(!splice.turns.is_empty());
                false
            });
            assert!(tried <= 1 << 15 && (tried > 1 << 12 || !(2..=5).contains(&copies)), "{tried}");
        }
    }

    #[test]
    fn shares_add_up_to_the_checksum_of_a_splice() {
        let (left, right) = (*b"a record, as one copy has it", *b"A RECORD, AS ANOTHER HAS IT.");
        for joint in 0..left.len() {
            let factor = factor_for((left.len() - joint) as u64);
            let share = |copy: &[u8]| multiply(crc::of(&copy[..joint]), factor);
            let spliced = crc::of(&[&left[..joint], &right[joint..]].concat());
            assert_eq!(crc::of(&right) ^ share(&left) ^ share(&right), spliced);
            assert_eq!(!multiply(!0, factor), crc::of(&vec![0; left.len() - joint]));
        }
    }
}
