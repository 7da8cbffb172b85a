//! The bytes that this release writes. If one of these fails, the format has changed.

use pagewal::sync::Method;

use crate::rig::*;
use crate::spec::{self, COPIES, control, sealed};
use crate::support::*;

/// The rows of 16 bytes that are not all zeros.
fn dump(files: &Files) -> String {
    let mut text = String::new();
    for (name, content) in files {
        text += &format!("{name}, {} bytes\n", content.len());
        for (row, bytes) in content.chunks(16).enumerate().filter(|(_, bytes)| *bytes != [0; 16]) {
            let word = |word: &[u8]| word.iter().map(|byte| format!("{byte:02x}")).collect();
            let words: Vec<String> = bytes.chunks(4).map(word).collect();
            text += &format!("{:05x}  {}\n", 16 * row, words.join(" "));
        }
    }
    text
}

/// Two epochs, every tag, a lag, no claim, a note and a slot. Its random ids are replaced before
/// anything depends on them, so that no generator's output is pinned.
fn sample() -> Rig {
    let rig = Rig::new();
    drop(rig.open());
    let id = (sealed::LOG_ID, 0x0807_0605_0403_0201);
    rig.forge_control(&[
        id,
        (control::HISTORY, 0x1817_1615_1413_1211),
        (control::EPOCH, 0x4443_4240),
    ]);
    (1..=2).for_each(|number| rig.forge_segment(number, &[id]));

    let wal = rig.open();
    let first = wal.commit(b"committed").unwrap();
    wal.append_batch(&mut batch_of(["first", "", "last"])).unwrap();
    wal.create_slot("slot", first.lsn).unwrap();
    wal.checkpoint_with(first.end, b"note").unwrap();
    drop(wal);
    let wal = rig.with(|options| options.sync_method(Method::None).pad_flushes(true)).open();
    wal.commit(b"padded").unwrap();
    let mut finished = wal.finished_segments(first.lsn).unwrap();
    wal.switch_segment().unwrap();
    finished.next_segment().unwrap().unwrap().copy_to("/archive").unwrap();
    rig
}

#[test]
fn a_log_and_its_archive_have_exactly_these_bytes() {
    let rig = sample();
    // How often the control file has been written is no part of the format.
    for (copy, sequence) in COPIES.into_iter().zip([1, 2]) {
        rig.forge_copy(copy, &[(control::SEQUENCE, sequence)]);
    }
    let (mut files, mut archived) = (rig.files(), rig.files_in("/archive".as_ref()));
    let mut header = archived.remove(&segment(1)).unwrap();
    assert!(header.split_off(PAGE) == files[&segment(1)][PAGE..] && archived.is_empty());
    files.insert("header of the archived copy".to_owned(), header);
    let found = dump(&files);
    assert!(found == PINNED, "the bytes are now:\n{found}");
}

#[test]
fn a_decoder_written_from_the_specification_reads_the_same_records() {
    assert_eq!(spec::crc32c(b"123456789"), 0xe306_9283);
    let rig = sample();
    let decoded = spec::decode(&rig.files());
    let data: Vec<_> = decoded.iter().map(|entry| str::from_utf8(&entry.data).unwrap()).collect();
    assert_eq!(data, ["first", "", "last", "padded"]);
    assert_eq!(replayed(&rig.open()), decoded);

    let across_segments = commit_many(&rig.open(), 3, SEGMENT - 10);
    assert_eq!(spec::decode(&rig.files()), [decoded, across_segments].concat());
}

const PINNED: &str = "\
0000000000000001.wal, 73728 bytes
00000  70616765 77616c53 b0930a09 01000000
00010  01020304 05060708 00200000 00000100
00020  01000000 00000000 00000000 00000000
02000  09000000 01000000 41424344 00000000
02010  bd4613c8 2ae51a2e 636f6d6d 69747465
02020  64050000 00010100 00414243 44000000
02030  0050a13e 8ae5f2bb 3a666972 73740000
02040  00000103 00004142 43441d00 00000000
02050  00001087 a9060400 00000102 00004142
02060  43443500 00000104 5e078988 f24e6c61
02070  73740600 00000100 00004242 4344ffff
02080  ffff1fcc 88cc9234 9f017061 64646564
02090  580f0000 02000000 42424344 ffffffff
020a0  b1faab2c 7e6cd85e 00000000 00000000
03000  e8ef0000 02000000 42424344 ffffffff
03010  2d6f452c b4c3e589 00000000 00000000
0000000000000002.wal, 73728 bytes
00000  70616765 77616c53 bf113caf 01000000
00010  01020304 05060708 00200000 00000100
00020  02000000 00000000 00000000 00000000
control, 69632 bytes
00000  70616765 77616c43 d636971e 01000000
00010  01020304 05060708 00200000 00000100
00020  01000000 00000000 11121314 15161718
00030  02000000 42424344 72000100 00000000
00040  00100000 00000000 00000200 00000000
00050  01000000 00000000 02000000 00000000
00060  21000100 00000000 04000000 01000000
00070  6e6f7465 00000000 00000000 00000000
00170  00000100 00000000 04000000 736c6f74
10000  70616765 77616c43 d9b4a1b8 01000000
10010  01020304 05060708 00200000 00000100
10020  02000000 00000000 11121314 15161718
10030  02000000 42424344 72000100 00000000
10040  00100000 00000000 00000200 00000000
10050  01000000 00000000 02000000 00000000
10060  21000100 00000000 04000000 01000000
10070  6e6f7465 00000000 00000000 00000000
10170  00000100 00000000 04000000 736c6f74
header of the archived copy, 8192 bytes
00000  70616765 77616c53 1e5e4951 01000000
00010  01020304 05060708 00200000 00000100
00020  01000000 00000000 01000000 42424344
00030  11121314 15161718 00000100 00000000
";
