//! Real text to compress: this project's manual.

use std::fs;
use std::path::Path;

/// Each of these is 64 KiB of it, in records of 1 KiB.
pub fn batches() -> Vec<Vec<Vec<u8>>> {
    let mut roots = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let pages = roots.find_map(|root| fs::read_dir(root.join("docs")).ok()).expect("the manual");
    let mut paths = Vec::from_iter(pages.map(|page| page.expect("list").path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    let text = Vec::from_iter(paths.iter().flat_map(|path| fs::read(path).expect("read")));
    let records = |batch: &[u8]| batch.chunks(1 << 10).map(<[u8]>::to_vec).collect();
    text.windows(64 << 10).step_by(16 << 10).map(records).collect()
}
