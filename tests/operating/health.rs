//! A disk that hangs, fills or fails, as `health`, the metrics and `tracing` tell of it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pagewal::sim::Fault;
use pagewal::{ErrorKind, Health, Wal};
use testkit::gate::{Gate, gated_vfs};
use testkit::tap::Call;

use crate::simulated;
use crate::support::*;

const SOON: Duration = Duration::from_millis(20);

fn stall_of(wal: &Wal) -> Option<(&'static str, Duration)> {
    match wal.health() {
        Health::Stalled { call, age, .. } => Some((call, age)),
        _ => None,
    }
}

#[test]
fn any_hung_call_is_a_stall_and_holds_up_no_question() {
    type Work = fn(&Wal) -> pagewal::Result<()>;
    let (commit, checkpoint): (Work, Work) = (
        |wal| wal.commit(&[1; 3 * SEGMENT]).map(drop),
        |wal| wal.checkpoint_with(wal.first_lsn(), b"note"),
    );
    type Chosen = fn(&Call<'_>) -> bool;
    let cases: [(Chosen, Work, &str); 4] = [
        (|call| matches!(call, Call::Write { .. }), commit, "write"),
        (|call| matches!(call, Call::Sync(_)), checkpoint, "sync the control file"),
        (|call| matches!(call, Call::Allocate), commit, "allocate a segment"),
        (|call| matches!(call, Call::SyncDir), commit, "sync the directory"),
    ];
    for (chosen, work, name) in cases {
        let (dir, gate) = (temp_dir(), Arc::<Gate>::default());
        let wal = small().vfs(gated_vfs(&gate, chosen)).stall_after(SOON).open(&dir).unwrap();
        thread::scope(|scope| {
            let _shut = gate.shut();
            scope.spawn(|| work(&wal).unwrap());
            eventually(name, || {
                stall_of(&wal).is_some_and(|(call, age)| call.starts_with(name) && age >= SOON)
            });
            assert!(wal.usage().disk_bytes > 0 && wal.stats().records <= 1);
        });
        eventually("it is healthy", || matches!(wal.health(), Health::Healthy));
    }
}

#[test]
fn a_full_disk_degrades_a_log_and_a_failed_sync_fails_it() {
    let (disk, options) = simulated(1);
    assert_fails(
        options.clone().stall_after(Duration::ZERO).open("log"),
        ErrorKind::InvalidOptions,
        &["stall_after"],
    );
    let wal = options.open("log").unwrap();
    disk.set_capacity(disk.used());
    wal.commit(&[1; SEGMENT]).unwrap();
    disk.advance(Duration::from_secs(1));
    assert!(matches!(wal.health(), Health::Degraded(cause) if cause.kind() == ErrorKind::Full));
    wal.checkpoint(wal.end_lsn()).unwrap();
    disk.advance(Duration::from_secs(1));
    assert_eq!(wal.health().to_string(), "healthy");

    let stats = wal.stats();
    let flushes = Vec::from_iter(stats.sync_latency_buckets().filter(|(_, count)| *count > 0));
    assert_eq!(flushes, [(stats.sync_latency(50.0).unwrap(), 1)]);

    disk.inject(0, Fault::Io);
    assert_fails(wal.commit(b"lost"), ErrorKind::Poisoned, &[]);
    assert!(matches!(wal.health(), Health::Failed(cause) if cause.kind() == ErrorKind::Poisoned));
    assert!(wal.close().is_err() && matches!(wal.health(), Health::Closed));
}

#[cfg(all(feature = "metrics", feature = "tracing"))]
mod reported {
    use std::collections::BTreeMap;
    use std::fmt::{Debug, Write};
    use std::sync::{Mutex, Once};

    use metrics::{Counter, Gauge, Histogram, Key, KeyName, SharedString, Unit};
    use tracing::span::{Attributes, Id, Record};

    use super::*;

    /// By name and labels. A histogram is its count.
    static METRICS: Mutex<BTreeMap<String, f64>> = Mutex::new(BTreeMap::new());
    static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

    struct Listener;
    struct Metric(String);

    impl Metric {
        fn of(key: &Key) -> Arc<Metric> {
            let labels = key.labels().map(|label| format!(" {}", label.value()));
            Arc::new(Metric(key.name().to_owned() + &String::from_iter(labels)))
        }

        fn change(&self, change: impl FnOnce(f64) -> f64) {
            let mut metrics = METRICS.lock().unwrap();
            let value = metrics.entry(self.0.clone()).or_default();
            *value = change(*value);
        }
    }

    impl metrics::CounterFn for Metric {
        fn increment(&self, value: u64) {
            self.change(|old| old + value as f64);
        }
        fn absolute(&self, value: u64) {
            self.change(|_| value as f64);
        }
    }

    impl metrics::GaugeFn for Metric {
        fn increment(&self, value: f64) {
            self.change(|old| old + value);
        }
        fn decrement(&self, value: f64) {
            self.change(|old| old - value);
        }
        fn set(&self, value: f64) {
            self.change(|_| value);
        }
    }

    impl metrics::HistogramFn for Metric {
        fn record(&self, _: f64) {
            self.change(|old| old + 1.0);
        }
    }

    impl metrics::Recorder for Listener {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
            Counter::from_arc(Metric::of(key))
        }
        fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
            Gauge::from_arc(Metric::of(key))
        }
        fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
            Histogram::from_arc(Metric::of(key))
        }
    }

    impl tracing::Subscriber for Listener {
        fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
            true
        }
        fn event(&self, event: &tracing::Event<'_>) {
            let mut line = String::new();
            event.record(&mut |_: &tracing::field::Field, value: &dyn Debug| {
                write!(line, "{value:?} ").unwrap()
            });
            EVENTS.lock().unwrap().push(line);
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    fn listen() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            assert!(metrics::set_global_recorder(Listener).is_ok());
            tracing::subscriber::set_global_default(Listener).unwrap();
        });
    }

    #[cfg(unix)]
    #[test]
    fn the_metrics_show_each_half_of_a_mirror() {
        listen();
        let root = temp_dir();
        let [a, b, away] = ["a", "b", "away"].map(|name| root.path().join(name));
        let wal = small().mirror(&b).mirror_timeout(Duration::MAX).open(&a).unwrap();
        let await_metrics = |expected: [f64; 2]| {
            eventually("the metrics tell", || {
                wal.commit(b"more").unwrap();
                let name = |half: &std::path::Path| {
                    format!(
                        "pagewal_half_state {} {} {}",
                        a.display(),
                        half.display(),
                        pagewal::HalfState::InService.name()
                    )
                };
                let metrics = METRICS.lock().unwrap();
                [&a, &b].map(|half| metrics.get(&name(half)).copied()) == expected.map(Some)
            })
        };
        await_metrics([1.0, 1.0]);
        std::fs::rename(&b, &away).unwrap();
        await_metrics([1.0, 0.0]);
        std::fs::rename(&away, &b).unwrap();
        await_metrics([1.0, 1.0]);
    }

    #[test]
    fn a_sync_that_hangs_for_ten_seconds_is_told_of_meanwhile_and_loses_nothing() {
        listen();
        let (dir, gate, wal) = testkit::gate::gated_log();
        let path = dir.path().to_str().unwrap();
        let metric = |name: &str, label: &str| {
            METRICS
                .lock()
                .unwrap()
                .get(format!("pagewal_{name} {path} {label}").trim_end())
                .copied()
        };
        let own = dir.path().file_name().unwrap().to_str().unwrap();
        let told = |what: &str| {
            EVENTS
                .lock()
                .unwrap()
                .iter()
                .filter(|line| line.contains(what) && line.contains(own))
                .count()
        };
        assert_eq!(metric("health", "healthy"), Some(1.0));
        // Long enough at rest for the monitor to have ended.
        thread::sleep(Duration::from_millis(3100));

        let shut = gate.shut();
        let first = wal.flush_async(wal.append(b"first").unwrap().lsn);
        gate.await_arrival();
        let second = wal.flush_async(wal.append(b"second").unwrap().lsn);
        assert!(
            !first.wait_timeout(SOON).unwrap() && !second.wait_timeout(Duration::ZERO).unwrap()
        );
        eventually("the metrics tell", || metric("stall_seconds", "") >= Some(10.0));
        assert!(
            stall_of(&wal)
                .is_some_and(|(call, age)| call == "sync a segment" && age.as_secs() >= 10)
        );
        assert_eq!(
            (metric("health", "stalled"), metric("health", "healthy")),
            (Some(1.0), Some(0.0))
        );
        assert_eq!((told("has stalled"), told("healthy again")), (1, 0));

        drop(shut);
        assert!(
            second.wait_timeout(Duration::MAX).unwrap()
                && first.wait_timeout(Duration::ZERO).unwrap()
        );
        eventually("the log is told to be healthy", || told("healthy again") == 1);
        wal.create_slot("replica", wal.first_lsn()).unwrap();
        wal.close().unwrap();
        let expected = [
            ("health", "closed", 1.0),
            ("records_total", "", 2.0),
            ("flush_duration_seconds", "", 2.0),
            ("to_replay_bytes", "", 59.0),
            ("slot_behind_bytes", "replica", 59.0),
            ("slot_lost", "replica", 0.0),
        ];
        for (name, label, value) in expected {
            assert_eq!(metric(name, label), Some(value), "{name}");
        }
        assert_replays(&small().open(&dir).unwrap(), &["first", "second"]);
    }
}
