//! Many streams in one log, beside raft-engine, and beside one raft-log for each stream.

mod changes;
mod load;
mod opening;
mod ranges;
mod stores;

pub use opening::serve_if_asked;

use crate::run;

pub fn all() {
    for streams in [1000, 10_000] {
        for (size, name, threads) in
            [(128, "128 B", 1), (128, "128 B", 16), (128, "128 B", 64), (4096, "4 KiB", 16)]
        {
            let title = format!("streams: {streams}, {name} changes from {threads} threads");
            run(&title, |title| changes::compare(title, (streams, size), threads));
        }
        for (size, name) in [(128, "128 B"), (4096, "4 KiB")] {
            run(&format!("streams: {streams}, {name} ranges"), |title| {
                ranges::compare(title, (streams, size))
            });
        }
    }
    for millions in [1, 10] {
        run(&format!("streams: opening with {millions} million entries"), |title| {
            opening::compare(title, millions)
        });
    }
}
