//! Windows. `std` opens every file with all three kinds of sharing, so a segment can be renamed or
//! removed while a reader has it open.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_void};
use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use windows_sys::Win32::Foundation::{
    ERROR_TOO_MANY_OPEN_FILES, HANDLE, NTSTATUS, RtlNtStatusToDosError, STATUS_SUCCESS,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_APPEND_DATA, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_NO_BUFFERING, FILE_FLAG_WRITE_THROUGH, FILE_READ_ATTRIBUTES, FILE_SHARE_READ,
    FILE_SHARE_WRITE, FILE_STORAGE_INFO, FileStorageInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, GetVolumeInformationByHandleW,
};
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::{s, w};

use super::rules::{Platform, SyncCall};
use crate::vfs::{Blocks, Identity, OpenMode};

pub const PLATFORM: Platform = Platform::Windows;

const FLUSH_FLAGS_FILE_DATA_SYNC_ONLY: u32 = 4;

type FlushEx =
    unsafe extern "system" fn(HANDLE, u32, *const c_void, u32, *mut IO_STATUS_BLOCK) -> NTSTATUS;

/// `NtFlushBuffersFileEx`, looked up at run time: with a static import, the program would not start
/// on a system that lacks the function.
static FLUSH_EX: LazyLock<Option<FlushEx>> = LazyLock::new(|| {
    // SAFETY: both names end in a zero, and ntdll stays loaded for the life of every process.
    let found =
        unsafe { GetProcAddress(GetModuleHandleW(w!("ntdll.dll")), s!("NtFlushBuffersFileEx")) }?;
    // SAFETY: that is its documented signature.
    Some(unsafe { std::mem::transmute::<unsafe extern "system" fn() -> isize, FlushEx>(found) })
});

/// Calls go by whole paths here, since nobody can rename a directory that is held, or its parents.
#[derive(Clone, Copy)]
pub struct Base<'a>(PhantomData<&'a ()>);

pub const CWD: Base<'static> = Base(PhantomData);

pub fn within<'a>(_dir: &'a File, path: &'a Path, _rest: &'a Path) -> (Base<'a>, &'a Path) {
    (CWD, path)
}

fn options_for(mode: OpenMode) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(mode.write).create(mode.create);
    options
}

pub fn open(_: Base<'_>, path: &Path, mode: OpenMode) -> io::Result<File> {
    let through = mode.write_through.map_or(0, |_| FILE_FLAG_WRITE_THROUGH);
    let direct = if mode.direct { FILE_FLAG_NO_BUFFERING } else { 0 };
    options_for(mode).custom_flags(through | direct).open(path)
}

/// Opens the lock file without `FILE_SHARE_DELETE`, so that nobody can remove or rename it
/// meanwhile.
pub fn open_lock(_: Base<'_>, path: &Path) -> io::Result<File> {
    options_for(OpenMode::CREATE).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE).open(path)
}

/// Opens a directory without `FILE_SHARE_DELETE`, so that nobody can remove or rename it meanwhile.
pub fn hold_dir(_: Base<'_>, dir: &Path) -> io::Result<File> {
    let mut options = options_for(OpenMode::READ);
    options.share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
    options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(dir)
}

/// Calls `sync` on the directory, opened anew because a held handle lacks the right to flush.
pub fn with_dir(
    _: Base<'_>,
    dir: &Path,
    _held: Option<&File>,
    sync: impl Fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    // "Access denied" is not retried here, because for the log's parent it is often permanent.
    sync(&PLATFORM.patiently(std::thread::sleep, || match open_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Err(error)),
        opened => opened.map(Ok),
    })??)
}

/// Opens a directory for a flush, which needs the right to write or to append. In the root of a
/// drive, users have only the right to append, which for a directory means creating a subdirectory.
fn open_dir(dir: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    options
        .open(dir)
        .or_else(|error| options.access_mode(FILE_APPEND_DATA).open(dir).or(Err(error)))
}

pub fn list(_: Base<'_>, dir: &Path) -> io::Result<Vec<OsString>> {
    let entries = fs::read_dir(dir).map_err(|error| {
        // Windows has several errors for a path that leads through a file, including "not found".
        let is_in_file = dir.ancestors().any(Path::is_file);
        if is_in_file { io::ErrorKind::NotADirectory.into() } else { error }
    })?;
    entries.map(|entry| Ok(entry?.file_name())).collect()
}

pub fn create_dir(_: Base<'_>, dir: &Path) -> io::Result<()> {
    fs::create_dir(dir)
}

pub fn rename(from: (Base<'_>, &Path), to: (Base<'_>, &Path)) -> io::Result<()> {
    fs::rename(from.1, to.1)
}

pub fn remove(_: Base<'_>, path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

fn open_attributes(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.access_mode(FILE_READ_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub fn identify(_: Base<'_>, path: &Path) -> io::Result<Identity> {
    let file = open_attributes(path).map_err(|error| match error.kind() {
        // What Windows says of a name whose removal is pending.
        io::ErrorKind::PermissionDenied => io::ErrorKind::NotFound.into(),
        _ => error,
    })?;
    let target = identify_open(&file)?;
    Ok(Identity { is_linked: target.is_linked || path.is_symlink(), ..target })
}

pub fn identify_open(file: &File) -> io::Result<Identity> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: `file` keeps the handle open, and `info` is the structure that the call fills.
    if unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) } == 0 {
        return Err(io::Error::last_os_error());
    }
    let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let index = join(info.nFileIndexHigh, info.nFileIndexLow);
    Ok(Identity {
        id: u128::from(info.dwVolumeSerialNumber) << 64 | u128::from(index),
        size: join(info.nFileSizeHigh, info.nFileSizeLow),
        version: join(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime)
            .into(),
        is_linked: info.nNumberOfLinks > 1,
        permissions: None,
    })
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_TOO_MANY_OPEN_FILES as i32)
}

pub fn memory_page() -> u64 {
    4096
}

pub fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buf, offset)
}

pub fn write_at(file: &File, buf: &[u8], offset: u64) -> io::Result<usize> {
    file.seek_write(buf, offset)
}

/// `WriteFileGather` works only unbuffered and overlapped, a memory page at a time.
pub fn write_vectored_at(_: &File, _: &[IoSlice<'_>], _: u64) -> Option<io::Result<usize>> {
    None
}

/// Moving the end of a file reserves its clusters, unless it is compressed or sparse.
pub fn allocate(file: &File, growth: Range<u64>) -> io::Result<()> {
    file.set_len(growth.end)
}

/// The data-only flush is documented for NTFS alone.
pub fn has_data_sync(file: &File) -> bool {
    let (handle, mut name) = (file.as_raw_handle(), [0; 16]);
    let (to, room, none) = (name.as_mut_ptr(), name.len() as u32, null_mut());
    // SAFETY: `file` keeps the handle open, `to` has room for `room` characters, and the other
    // outputs are optional.
    let is_named = || unsafe {
        GetVolumeInformationByHandleW(handle, null_mut(), 0, none, none, none, to, room)
    };
    FLUSH_EX.is_some() && is_named() != 0 && name.into_iter().take(5).eq("NTFS\0".encode_utf16())
}

pub fn sync(file: &File, call: SyncCall) -> io::Result<()> {
    match (call, *FLUSH_EX) {
        (SyncCall::FlushFileBuffers, _) => file.sync_all(),
        (SyncCall::FlushData, Some(flush)) => {
            let (handle, mut block) = (file.as_raw_handle(), IO_STATUS_BLOCK::default());
            // SAFETY: the handle is open and not overlapped, so the call is over when it returns.
            match unsafe { flush(handle, FLUSH_FLAGS_FILE_DATA_SYNC_ONLY, null(), 0, &mut block) } {
                STATUS_SUCCESS => Ok(()),
                status => {
                    // SAFETY: it takes any number.
                    let code = unsafe { RtlNtStatusToDosError(status) };
                    Err(io::Error::from_raw_os_error(code as i32))
                }
            }
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub fn blocks(path: &Path) -> io::Result<Blocks> {
    let (file, mut info) = (open_attributes(path)?, FILE_STORAGE_INFO::default());
    let (to, size) = ((&raw mut info).cast(), size_of::<FILE_STORAGE_INFO>() as u32);
    // SAFETY: `file` keeps the handle open, and `to` points to the structure of this class.
    let known =
        unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileStorageInfo, to, size) };
    let sector = info.LogicalBytesPerSector.max(info.PhysicalBytesPerSectorForAtomicity);
    let sector = (known != 0).then_some(sector.into());
    Ok(PLATFORM.blocks(memory_page(), sector, sector))
}
