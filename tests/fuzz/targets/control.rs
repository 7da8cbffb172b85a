//! Opens logs whose control file has been edited.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pagewal_fuzz::run(input, pagewal_fuzz::Editor::control));
