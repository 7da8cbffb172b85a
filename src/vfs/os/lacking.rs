//! What most systems have no call for, and the log can do without.

pub fn prefer_huge_pages(_: &mut [u8]) {}

pub fn set_inherited(_: &mut [u8], _: bool) -> bool {
    false
}

#[cfg(not(target_os = "freebsd"))]
pub fn own_blocks(_: &std::fs::File, _: u64) -> std::io::Result<()> {
    Ok(())
}
