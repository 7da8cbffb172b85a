//! Stand-ins that do nothing, for optional calls that most systems lack.

pub fn prefer_huge_pages(_: &mut [u8]) {}

pub fn set_inherited(_: &mut [u8], _: bool) -> bool {
    false
}

#[cfg(not(target_os = "freebsd"))]
pub fn own_blocks(_: &std::fs::File, _: u64) -> std::io::Result<()> {
    Ok(())
}

pub fn will_read(_: &std::fs::File, _offset: u64, _len: u64) {}

pub fn drop_cache(_: &std::fs::File) {}

/// Here the lock itself can be asked about.
pub fn show_lock(_dir: &std::fs::File, _is_locked: bool) {}
