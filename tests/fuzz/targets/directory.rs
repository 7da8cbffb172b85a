//! Opens logs with edits of every kind, and with files missing, resized, copied or added.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pagewal_fuzz::run(
    input,
    pagewal_fuzz::Editor::directory
));
