//! A process that runs out of file descriptors for a while.

use std::fs::File;
use std::thread;
use std::time::Duration;

use pagewal::ErrorKind;
use pagewal::sync::Method;

use crate::child::in_own_process;
use crate::support::*;

#[allow(unsafe_code)]
fn limit_descriptors(count: libc::rlim_t) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid structure.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = count;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

#[test]
fn appends_are_refused_while_a_child_process_has_no_descriptors_and_then_work_goes_on() {
    in_own_process(|| {
        for method in [Method::default(), Method::OpenDatasync] {
            let dir = temp_dir();
            let wal = small().sync_method(method).open(&dir).unwrap();
            // Not even one that the log closes can be had again.
            limit_descriptors(0);
            assert!(File::open("/dev/null").is_err());
            let (mut accepted, mut refusals) = (Vec::new(), 0);
            for seed in 0..100 {
                let data = payload(seed, 10 * KIB);
                match wal.commit(&data) {
                    Ok(_) => accepted.push(data),
                    refused => {
                        assert_fails(refused, ErrorKind::Io, &["Too many open files"]);
                        refusals += 1;
                    }
                }
                thread::sleep(Duration::from_millis(10));
            }
            assert!(refusals > 0 && !accepted.is_empty());

            limit_descriptors(256);
            accepted.push(payload(0, 3 * SEGMENT));
            wal.commit(accepted.last().unwrap()).unwrap();
            wal.close().unwrap();
            assert_replays(&small().open(&dir).unwrap(), &accepted);
        }
    });
}
