//! A program from outside the checkout: encrypted streams on a mirror, which loses one of its disks.

use pagewal::streams::{Change, Entries};
use pagewal::{HalfState, Keys, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::new().encryption(Keys::new(1, [7; 32])).mirror("data/two");
    let mut change = Change::new();
    change.push(7, 1, b"a secret");
    options.open_streams("data/one")?.commit(&mut change)?;

    std::fs::remove_dir_all("data/one")?;
    pagewal::offline::promote("data/two")?;
    let options = options.mirror("data/one");
    let (streams, mut entries) = (options.open_streams("data/two")?, Entries::new());
    streams.read(7, 1..2, usize::MAX, &mut entries)?;
    assert!(entries.iter().eq([(1, &b"a secret"[..])]));
    assert!(streams.halves().iter().map(|half| half.state).eq([HalfState::InService; 2]));
    assert_eq!(streams.key_ids(), [1]);
    Ok(streams.close()?)
}
