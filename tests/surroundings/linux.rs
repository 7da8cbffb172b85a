//! Leases, changes of user, and file systems in memory.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use pagewal::{ErrorKind, Wal};

use crate::child::in_own_process;
use crate::fixtures::*;
use crate::support::*;

const NOBODY: u32 = 65_534;

fn is_root() -> bool {
    // SAFETY: the call takes no pointer.
    let is_root = unsafe { libc::geteuid() } == 0;
    if !is_root {
        eprintln!("skipped: only root can change to another user");
    }
    is_root
}

fn change_user(user: u32) {
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::seteuid(user) }, 0);
}

fn change_owner(dir: &Path, user: u32) {
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([dir.to_owned()]) {
        // A draft of the log's may have gone meanwhile.
        let _ = std::os::unix::fs::chown(path, Some(user), None);
    }
}

/// Makes `prctl` refuse `PR_GET_AUXV`, as it does before Linux 6.4.
fn refuse_get_auxv() {
    const PR_GET_AUXV: u32 = 0x4155_5856;
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let option = (offset_of!(libc::seccomp_data, args) + low_half) as u32;
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 3, libc::SYS_prctl as u32),
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, option),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, PR_GET_AUXV),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid, and outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn a_child_process_that_has_changed_its_user_on_an_old_kernel_opens_a_log() {
    in_own_process(|| {
        if is_root() {
            change_user(NOBODY);
            refuse_get_auxv();
            assert!(fs::read("/proc/self/auxv").is_err());
            let dir = tempfile::tempdir().unwrap();
            let expected = fill(&small().open(&dir).unwrap(), 0);
            assert_holds(&dir, &expected);
        }
    });
}

#[test]
fn a_child_process_loses_nothing_when_its_log_is_given_to_another_owner() {
    in_own_process(|| {
        if !is_root() {
            return;
        }
        let as_root = |work: &dyn Fn()| {
            change_user(0);
            work();
            change_user(NOBODY);
        };
        change_user(NOBODY);
        let dir = tempfile::tempdir().unwrap();
        // So that not even a look into it is allowed.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)).unwrap();
        let wal = small().open(&dir).unwrap();
        as_root(&|| change_owner(dir.path(), 0));
        let mut accepted = Vec::new();
        let refusal = loop {
            let data = payload(accepted.len() as u64, 10 * KIB);
            match wal.commit(&data) {
                Ok(_) => accepted.push(data),
                refusal => break refusal,
            }
        };
        assert_fails(refusal, ErrorKind::Io, &["Permission denied"]);

        as_root(&|| change_owner(dir.path(), NOBODY));
        accepted.push(payload(0, 3 * SEGMENT));
        wal.commit(accepted.last().unwrap()).unwrap();
        wal.close().unwrap();

        as_root(&|| change_owner(dir.path(), 0));
        assert_fails(small().open(&dir), ErrorKind::Io, &["Permission denied"]);
        as_root(&|| change_owner(dir.path(), NOBODY));
        assert_replays(&small().open(&dir).unwrap(), &accepted);
    });
}

#[test]
fn a_lease_on_a_file_makes_a_child_process_wait_and_not_fail() {
    in_own_process(|| {
        // SAFETY: these calls take no pointer, and each file stays open across them.
        let fcntl =
            |file: &File, what, lease: i32| unsafe { libc::fcntl(file.as_raw_fd(), what, lease) };
        // SAFETY: no handler is installed. The signal asks the holder to let go.
        unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
        for name in ["control", "lock", "0000000000000004.wal", "0000000000000005.wal"] {
            let (dir, mut expected) = filled_log();
            let leased = File::open(dir.path().join(name)).unwrap();
            assert_eq!(fcntl(&leased, libc::F_SETLEASE, libc::F_RDLCK), 0);
            thread::scope(|scope| {
                scope.spawn(move || {
                    let is_asked = || fcntl(&leased, libc::F_GETLEASE, 0) == libc::F_UNLCK;
                    eventually("the log wants the file", is_asked);
                });
                expected.extend(fill(&small().open(&dir).unwrap(), 1));
            });
            assert_holds(&dir, &expected);
        }
    });
}

#[test]
fn a_log_in_memory_opens_and_says_that_it_keeps_nothing() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let wal: Wal = small().open(&dir).unwrap();
    wal.commit(b"record").unwrap();
    let mode = wal.io_mode();
    assert!(mode.caveat().unwrap().contains("nothing survives"));
    assert!(mode.to_string().ends_with(mode.caveat().unwrap()));
    assert_eq!(new_log().1.io_mode().caveat(), None);
}
