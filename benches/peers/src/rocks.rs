//! RocksDB, as a write-ahead log alone and as a store, through its C interface.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::logs::{Log, Use};

type Handle = *mut c_void;
type ErrorOut = *mut *mut c_char;

#[link(name = "rocksdb")]
unsafe extern "C" {
    safe fn rocksdb_options_create() -> Handle;
    fn rocksdb_options_destroy(options: Handle);
    fn rocksdb_options_set_create_if_missing(options: Handle, on: u8);
    fn rocksdb_options_set_recycle_log_file_num(options: Handle, files: usize);
    fn rocksdb_options_set_wal_recovery_mode(options: Handle, mode: c_int);
    fn rocksdb_options_set_manual_wal_flush(options: Handle, on: u8);
    fn rocksdb_open(options: Handle, path: *const c_char, error: ErrorOut) -> Handle;
    fn rocksdb_close(db: Handle);
    safe fn rocksdb_writeoptions_create() -> Handle;
    fn rocksdb_writeoptions_set_sync(options: Handle, on: u8);
    fn rocksdb_writeoptions_destroy(options: Handle);
    safe fn rocksdb_writebatch_create() -> Handle;
    fn rocksdb_writebatch_put_log_data(batch: Handle, data: *const u8, len: usize);
    fn rocksdb_writebatch_put(
        batch: Handle,
        key: *const u8,
        len: usize,
        value: *const u8,
        len: usize,
    );
    fn rocksdb_writebatch_delete_range(
        batch: Handle,
        start: *const u8,
        len: usize,
        end: *const u8,
        len: usize,
    );
    safe fn rocksdb_readoptions_create() -> Handle;
    fn rocksdb_readoptions_destroy(options: Handle);
    fn rocksdb_get(
        db: Handle,
        options: Handle,
        key: *const u8,
        len: usize,
        found_len: *mut usize,
        error: ErrorOut,
    ) -> *mut u8;
    fn rocksdb_free(memory: *mut c_void);
    fn rocksdb_writebatch_destroy(batch: Handle);
    fn rocksdb_write(db: Handle, options: Handle, batch: Handle, error: ErrorOut);
    fn rocksdb_flush_wal(db: Handle, sync: u8, error: ErrorOut);
    safe fn rocksdb_flushoptions_create() -> Handle;
    fn rocksdb_flushoptions_destroy(options: Handle);
    fn rocksdb_flush(db: Handle, options: Handle, error: ErrorOut);
}

/// Not every recovery mode lets log files be recycled, and this one does.
const SKIP_ANY_CORRUPTED_RECORDS: c_int = 3;

fn checked<T>(call: impl FnOnce(ErrorOut) -> T) -> T {
    let mut error = null_mut();
    let result = call(&raw mut error);
    // SAFETY: on failure the library leaves a C string there.
    assert!(error.is_null(), "RocksDB: {:?}", unsafe { CStr::from_ptr(error) });
    result
}

pub struct Rocks {
    db: Handle,
    reading: Handle,
    /// Write options without and with a sync.
    modes: [Handle; 2],
    /// Bytes in the current log file.
    logged: AtomicUsize,
}

// SAFETY: a database may be used from many threads, and the options are only read.
unsafe impl Sync for Rocks {}
// SAFETY: no handle is tied to a thread.
unsafe impl Send for Rocks {}

impl Rocks {
    pub fn open(dir: &Path, purpose: Use) -> Rocks {
        let path = CString::new(dir.as_os_str().as_encoded_bytes()).expect("path");
        let (options, modes) =
            (rocksdb_options_create(), [(); 2].map(|()| rocksdb_writeoptions_create()));
        // SAFETY: the handles were just made, and the database copies its options.
        let rocks = unsafe {
            rocksdb_options_set_create_if_missing(options, 1);
            rocksdb_options_set_recycle_log_file_num(options, 4);
            rocksdb_options_set_wal_recovery_mode(options, SKIP_ANY_CORRUPTED_RECORDS);
            rocksdb_options_set_manual_wal_flush(
                options,
                matches!(purpose, Use::Appends | Use::Store).into(),
            );
            rocksdb_writeoptions_set_sync(modes[1], 1);
            let db = checked(|error| rocksdb_open(options, path.as_ptr(), error));
            rocksdb_options_destroy(options);
            Rocks { db, reading: rocksdb_readoptions_create(), modes, logged: AtomicUsize::new(0) }
        };
        for _ in 0..if purpose.recycles() { 2 } else { 0 } {
            (0..64).for_each(|_| rocks.append(&[1; 1 << 20]));
            rocks.flush();
            rocks.tidy();
        }
        rocks
    }

    fn write(&self, sync: bool, fill: impl FnOnce(Handle)) {
        let batch = rocksdb_writebatch_create();
        fill(batch);
        // SAFETY: all three handles are live, and the batch is not used again.
        unsafe {
            checked(|error| rocksdb_write(self.db, self.modes[usize::from(sync)], batch, error));
            rocksdb_writebatch_destroy(batch);
        }
    }

    pub fn put(&self, pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, Vec<u8>)>) {
        self.write(false, |batch| {
            for (key, value) in pairs {
                let key = key.as_ref();
                // SAFETY: the batch is live, and copies the bytes.
                unsafe {
                    rocksdb_writebatch_put(
                        batch,
                        key.as_ptr(),
                        key.len(),
                        value.as_ptr(),
                        value.len(),
                    );
                }
            }
        });
    }

    /// Of keys that are big-endian numbers.
    pub fn delete(&self, keys: Range<u64>) {
        let [start, end] = [keys.start, keys.end].map(u64::to_be_bytes);
        // SAFETY: the batch is live, and copies the bytes.
        self.write(false, |batch| unsafe {
            rocksdb_writebatch_delete_range(batch, start.as_ptr(), 8, end.as_ptr(), 8)
        });
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the handles are live. What is found has `len` bytes, and is ours to free.
        unsafe {
            let found = checked(|error| {
                rocksdb_get(self.db, self.reading, key.as_ptr(), key.len(), &raw mut len, error)
            });
            let value = (!found.is_null()).then(|| std::slice::from_raw_parts(found, len).to_vec());
            rocksdb_free(found.cast());
            value
        }
    }

    /// Goes to the log and not to the memtable.
    fn log(&self, data: &[u8], sync: bool) {
        self.logged.fetch_add(data.len(), Relaxed);
        // SAFETY: the batch is live, and copies the bytes.
        self.write(sync, |batch| unsafe {
            rocksdb_writebatch_put_log_data(batch, data.as_ptr(), data.len())
        });
    }
}

impl Log for Rocks {
    fn append(&self, data: &[u8]) {
        self.log(data, false);
    }

    fn flush(&self) {
        // SAFETY: the database is live.
        checked(|error| unsafe { rocksdb_flush_wal(self.db, 1, error) });
    }

    fn commit(&self, data: &[u8]) {
        self.log(data, true);
    }

    /// Flushing a memtable with something in it moves the log on to a recycled file. The old one
    /// may be cut to what was written, so that waits until it is mostly used.
    fn tidy(&self) {
        if self.logged.load(Relaxed) < 40 << 20 {
            return;
        }
        self.logged.store(0, Relaxed);
        let options = rocksdb_flushoptions_create();
        self.put([("k", vec![0])]);
        self.flush();
        // SAFETY: the handles are live, and the options are not used again.
        unsafe {
            checked(|error| rocksdb_flush(self.db, options, error));
            rocksdb_flushoptions_destroy(options);
        }
    }
}

impl Drop for Rocks {
    fn drop(&mut self) {
        // SAFETY: the handles are live, and are not used again.
        unsafe {
            rocksdb_close(self.db);
            rocksdb_readoptions_destroy(self.reading);
            self.modes.into_iter().for_each(|mode| rocksdb_writeoptions_destroy(mode));
        }
    }
}
