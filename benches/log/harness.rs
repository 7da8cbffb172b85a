//! Runs contenders in short interleaved turns, so that the machine's noise hits them alike.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cpu_time::ProcessTime;

pub const TURN: Duration = Duration::from_millis(120);

/// What one turn measured. What does not apply is zero.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub per_second: f64,
    /// The 50th, 99th and 99.9th percentile, in microseconds.
    pub latency: [f64; 3],
    pub mean_micros: f64,
    pub cpu_micros_each: f64,
    pub bytes_written_each: f64,
    pub commits_per_sync: f64,
    /// In MiB.
    #[allow(dead_code, reason = "only the comparison with other logs has it")]
    pub memory: f64,
}

pub type Contender<'a> = (String, Box<dyn FnMut() -> Turn + 'a>);

pub fn contender<'a>(name: &str, turn: impl FnMut() -> Turn + 'a) -> Contender<'a> {
    (name.to_owned(), Box::new(turn))
}

/// A fresh directory on the disk under test: in `PAGEWAL_BENCH_DIR`, or else under `target/`.
pub fn scratch() -> tempfile::TempDir {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    let parent = env::var_os("PAGEWAL_BENCH_DIR").map_or_else(default, PathBuf::from);
    fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(parent)).expect("scratch")
}

pub fn random_bytes(len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

/// Whether the command line selects this comparison: no words, or one that is part of its title.
pub fn is_selected(title: &str) -> bool {
    let mut words = env::args().skip(1).filter(|arg| !arg.starts_with('-')).peekable();
    words.peek().is_none() || words.any(|word| title.contains(&word))
}

/// Every contender's turns, round by round.
pub struct Outcome(pub Vec<(String, Vec<Turn>)>);

impl Outcome {
    /// Round zero warms up, and each round has an order of its own.
    pub fn of(rounds: usize, mut contenders: Vec<Contender<'_>>) -> Outcome {
        let count = contenders.len();
        let mut turns = vec![Vec::new(); count];
        for round in 0..=rounds {
            let mut order: Vec<usize> = (0..count).collect();
            fastrand::shuffle(&mut order);
            for index in order {
                // Lets the last contender's background work end.
                thread::sleep(Duration::from_millis(10));
                let turn = contenders[index].1();
                turns[index].extend((round > 0).then_some(turn));
            }
        }
        Outcome(contenders.into_iter().map(|(name, _)| name).zip(turns).collect())
    }

    pub fn median(&self, index: usize, figure: impl Fn(&Turn) -> f64) -> f64 {
        quartiles(self.0[index].1.iter().map(figure))[1]
    }

    /// The quartiles of one contender's rate over another's in the same round.
    pub fn ratio(&self, index: usize, base: usize) -> [f64; 3] {
        self.ratio_of(index, base, |turn| turn.per_second)
    }

    /// The same for any figure.
    pub fn ratio_of(&self, index: usize, base: usize, figure: impl Fn(&Turn) -> f64) -> [f64; 3] {
        let pairs = self.0[index].1.iter().zip(&self.0[base].1);
        quartiles(pairs.map(|(own, base)| figure(own) / figure(base)))
    }

    /// The contender among `indexes` with the highest median rate.
    pub fn fastest(&self, indexes: impl Iterator<Item = usize>) -> usize {
        let rate = |&index: &usize| self.median(index, |turn| turn.per_second);
        indexes.max_by(|left, right| rate(left).total_cmp(&rate(right))).expect("a contender")
    }

    /// Prints medians, with each ratio to `base` and its quartiles.
    pub fn print(&self, title: &str, base: usize) {
        println!("\n{title}");
        println!(
            "  {:<36}{:>10}{:>22}{:>8}{:>8}{:>8}{:>8}{:>8}{:>9}",
            "", "per second", "ratio", "p50 us", "p99 us", "p99.9", "CPU us", "bytes", "per sync"
        );
        for (index, (name, _)) in self.0.iter().enumerate() {
            let cell = |figure: &dyn Fn(&Turn) -> f64, digits| match self.median(index, figure) {
                0.0 => String::new(),
                value => format!("{value:.digits$}"),
            };
            let [p50, p99, p999] = [0, 1, 2].map(|at| cell(&|turn| turn.latency[at], 0));
            println!(
                "  {name:<36}{:>10}{:>22}{p50:>8}{p99:>8}{p999:>8}{:>8} {:>7}{:>9}",
                cell(&|turn| turn.per_second, 0),
                spread(self.ratio(index, base)),
                cell(&|turn| turn.cpu_micros_each, 2),
                cell(&|turn| turn.bytes_written_each, 0),
                cell(&|turn| turn.commits_per_sync, 1),
            );
        }
    }
}

/// A median, with its quartiles in brackets.
pub fn spread([low, median, high]: [f64; 3]) -> String {
    format!("{median:.2} ({low:.2}-{high:.2})")
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// A number from one of Linux's `/proc/self` files; zero elsewhere.
pub fn own_figure(file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(Path::new("/proc/self").join(file)).unwrap_or_default();
    let rest = text.lines().find_map(|line| line.strip_prefix(key));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}

/// One thread's share of a turn.
pub struct Worker {
    pub index: usize,
    pub started: Instant,
    pub count: u64,
    pub latencies: Vec<Duration>,
}

impl Worker {
    /// Counts and times one operation.
    pub fn time(&mut self, operation: impl FnOnce()) {
        let began = Instant::now();
        operation();
        self.latencies.push(began.elapsed());
        self.count += 1;
    }
}

/// Runs `work` on each of `threads` threads, then `finish`, and measures both.
pub fn timed(threads: usize, work: impl Fn(&mut Worker) + Sync, finish: impl FnOnce()) -> Turn {
    let (ready, start) = (Barrier::new(threads), std::sync::OnceLock::new());
    let written = || own_figure("io", "write_bytes:");
    let written_before = written();
    let workers: Vec<Worker> = thread::scope(|scope| {
        let (ready, start, work) = (&ready, &start, &work);
        let spawn = |index| {
            scope.spawn(move || {
                let latencies = Vec::with_capacity(4096);
                ready.wait();
                let (started, _) = *start.get_or_init(|| (Instant::now(), ProcessTime::now()));
                let mut worker = Worker { index, started, count: 0, latencies };
                work(&mut worker);
                worker
            })
        };
        let handles: Vec<_> = (0..threads).map(spawn).collect();
        handles.into_iter().map(|handle| handle.join().expect("worker")).collect()
    });
    finish();
    let (started, cpu) = start.get().expect("a thread");
    let (time, cpu) = (started.elapsed(), cpu.elapsed());
    let count = workers.iter().map(|worker| worker.count).sum::<u64>() as f64;
    let latencies = Vec::from_iter(workers.into_iter().flat_map(|worker| worker.latencies));
    Turn {
        per_second: count / time.as_secs_f64(),
        mean_micros: latencies.iter().sum::<Duration>().as_secs_f64() * 1e6 / count,
        latency: percentiles(latencies),
        cpu_micros_each: cpu.as_secs_f64() * 1e6 / count,
        bytes_written_each: (written() - written_before) / count,
        ..Turn::default()
    }
}

pub fn percentiles(mut times: Vec<Duration>) -> [f64; 3] {
    times.sort_unstable();
    let at = |permille: usize| times.get(times.len() * permille / 1000).map(Duration::as_secs_f64);
    [500, 990, 999].map(|permille| at(permille).unwrap_or(0.0) * 1e6)
}

/// Repeats and times `operation` on each of `threads` threads for `time`.
pub fn for_a_while(threads: usize, time: Duration, operation: impl Fn() + Sync) -> Turn {
    let work = |worker: &mut Worker| {
        while worker.started.elapsed() < time {
            worker.time(&operation);
        }
    };
    timed(threads, work, || {})
}

/// Repeats `operation`, which is too quick to time singly, for `time`; then runs `finish`.
pub fn in_bulk(
    threads: usize,
    time: Duration,
    operation: impl Fn() + Sync,
    finish: impl FnOnce(),
) -> Turn {
    let work = |worker: &mut Worker| {
        while worker.started.elapsed() < time {
            (0..256).for_each(|_| operation());
            worker.count += 256;
        }
    };
    timed(threads, work, finish)
}

/// Times one run of `work`, which does `count` operations.
pub fn once(count: u64, work: impl Fn() + Sync) -> Turn {
    let work = |worker: &mut Worker| {
        work();
        worker.count = count;
    };
    timed(1, work, || {})
}
