//! What the fuzz targets share. An input picks a real log, says whether to repair its checksums,
//! and lists edits to its files; then the log is opened on a simulated disk and used.
//!
//! libFuzzer aborts inside the panic hook, so a panic that the log would catch counts too.

mod edit;
mod image;
mod oracle;
mod sample;
pub mod streams;

use std::alloc::System;

use arbitrary::{Result, Unstructured};
use cap::Cap;

pub use edit::Editor;

/// The samples take well under 1 MiB, so only a length that was trusted unchecked gets this far.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);

const MOST_EDITS: usize = 16;

/// Runs one input, calling `edit` for each of its edits.
pub fn run<'a>(input: &'a [u8], edit: impl Fn(&mut Editor<'a>) -> Result<()>) {
    let Some((&[choice, flags], edits)) = input.split_first_chunk() else { return };
    let [forged, payloads_too, padded, buffered, killed, repaired] =
        std::array::from_fn(|bit| flags >> bit & 1 == 1);
    let sample = &sample::ALL[usize::from(choice) % sample::ALL.len()];
    let mut editor = Editor::new(Unstructured::new(edits), sample, forged);
    for _ in 0..MOST_EDITS {
        if editor.is_done() || edit(&mut editor).is_err() {
            break;
        }
    }
    let mut image = editor.finish();
    if forged {
        image.repair_checksums(&sample.boundaries, payloads_too);
    }
    oracle::Trial { sample, forged, padded, buffered, killed, repaired }.run(&image);
}
