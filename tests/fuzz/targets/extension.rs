//! Opens logs whose features and extensions have been edited.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pagewal_fuzz::run(
    input,
    pagewal_fuzz::Editor::extension
));
