//! A second log, of streams, which is kept small so that it copies, saves and checkpoints all the time.

use std::path::Path;
use std::thread;

use fastrand::Rng;
use pagewal::streams::Streams;
use pagewal::{Compression, ErrorKind};
use testkit::keys::AllKeys;
use testkit::streams::{Script, change_of};

use crate::event::Event;
use crate::ledger::Ledger;
use crate::{mirror, options};

const DIR: &str = "streams";
const AUTHORS: u64 = 3;

fn open(root: &Path, rng: &mut Rng) -> Streams {
    let dir = root.join(DIR);
    let compression = rng.choice([Compression::None, Compression::Lz4]).unwrap();
    let mut options = options::random(rng).segment_size(64 << 10).compression(compression);
    options = mirror::add_to(options, &dir);
    let encrypted = options.clone().encryption(AllKeys(1)).encrypt_existing(true);
    let first_try = if rng.u8(..8) == 0 { &encrypted } else { &options };
    let opened = first_try.open_streams(&dir).or_else(|error| match error.kind() {
        ErrorKind::WrongKey => encrypted.open_streams(&dir),
        _ => Err(error),
    });
    opened.unwrap_or_else(|error| panic!("opening streams failed: {error}"))
}

pub fn write(root: &Path, mut rng: Rng) {
    let streams = &open(root, &mut rng);
    thread::scope(|scope| {
        for author in 0..AUTHORS {
            let (mut script, mut rng) = (Script::resume(streams, author), rng.fork());
            Event::Changed(author, script.done).print();
            scope.spawn(move || {
                loop {
                    let appended = streams.append(&mut change_of(&script.next_steps())).unwrap();
                    if rng.u8(..8) == 0 {
                        streams.flush(appended.lsn).unwrap();
                        Event::Changed(author, script.done).print();
                    }
                }
            });
        }
    });
}

pub fn check(root: &Path, ledger: &Ledger, rng: &mut Rng) {
    mirror::lose_a_half(&root.join(DIR), rng);
    let streams = open(root, rng);
    assert_eq!(streams.incomplete(), [], "streams are incomplete");
    for author in 0..AUTHORS {
        let (found, durable) = (Script::resume(&streams, author).done, ledger.changes.get(&author));
        assert!(durable <= Some(&found), "author {author} has {found} changes, not {durable:?}");
    }
}
