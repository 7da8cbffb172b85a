//! The real file system. Each system's calls are in a file of its own, and what decides between
//! calls is in `rules`, which runs anywhere.

mod at;
mod file;
mod handle;
#[cfg(not(target_os = "linux"))]
mod lacking;
mod lock;
mod paths;
mod rules;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_vendor = "apple", path = "apple.rs")]
#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(
    all(unix, not(any(target_os = "linux", target_vendor = "apple", target_os = "freebsd"))),
    path = "posix.rs"
)]
mod system;
#[cfg(unix)]
mod unix;

#[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
use lacking::own_blocks;
#[cfg(not(target_os = "linux"))]
use lacking::{drop_cache, show_lock, will_read};
#[cfg(not(target_os = "linux"))]
pub(super) use lacking::{prefer_huge_pages, set_inherited};
pub use paths::OsVfs;
pub(crate) use rules::Platform;
pub(crate) use system::PLATFORM;
#[cfg(any(target_os = "linux", target_os = "freebsd"))]
use system::own_blocks;
#[cfg(target_os = "linux")]
use system::{drop_cache, show_lock, will_read};
#[cfg(target_os = "linux")]
pub(super) use system::{prefer_huge_pages, set_inherited};

pub(crate) use self::family::is_out_of_descriptors;
pub(super) use self::family::memory_page;
#[cfg(windows)]
use self::system as family;
#[cfg(unix)]
use self::unix as family;
