//! `tests/golden/0.1.0` is what `sample::write` left under that release. It is never written again.

use std::fs;
use std::path::Path;

use crate::sample;

#[tokio::test]
async fn the_log_that_0_1_0_wrote_opens_whole_and_takes_more() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/0.1.0");
    let dir = tempfile::tempdir().unwrap();
    for file in fs::read_dir(golden).unwrap().map(Result::unwrap) {
        fs::write(dir.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    let end = sample::check_and_extend(dir.path(), sample::END).await;
    sample::check_and_extend(dir.path(), end).await;
}

#[tokio::test]
async fn the_same_calls_leave_the_same_state_today() {
    let dir = tempfile::tempdir().unwrap();
    sample::write(dir.path()).await;
    sample::check_and_extend(dir.path(), sample::END).await;
}
