//! Takes a log's files out of the operating system's cache.

use std::fs;
use std::path::Path;

/// Only on Linux; elsewhere it just syncs them.
pub fn evict(dir: &Path) {
    for entry in fs::read_dir(dir).expect("list") {
        let path = entry.expect("entry").path();
        let file = fs::File::options().write(true).open(path).expect("open");
        file.sync_all().expect("sync");
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).expect("evict");
    }
}
