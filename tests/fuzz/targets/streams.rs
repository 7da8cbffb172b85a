//! Opens logs of streams whose records have been edited.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| pagewal_fuzz::streams::run(input));
