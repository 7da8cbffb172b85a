//! Opening a mirror: locks both halves, has the table rule, and stores what it rules before the log is read.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::config::Config;
use super::found::{Found, has_file, is_empty, split};
use super::lanes::Lanes;
use super::link::{Link, store_rank};
use super::promote::{first_rank, promote};
use super::reconcile::{Tie, reconcile};
use super::table::{Ruling, Side, raised, rule};
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::{Rank, Standing};
use crate::runtime::{Event, Scheduler, catching_panic};
use crate::store::{Listing, Lock};
use crate::vfs::{Blocks, Dir, IN_USE};

/// How long a half that has gone on alone waits to see the other, besides the timeout.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Opened {
    /// Those that are in service.
    pub links: [Option<Arc<Link>>; 2],
    pub listing: Listing,
    pub rank: Rank,
    pub cause: Option<Error>,
    pub blocks: Blocks,
    pub mended: [u64; 2],
    /// The other half is new, and is to be filled before the open returns.
    pub is_gaining: bool,
}

pub fn open(config: &Config, lanes: &[Lanes; 2], scheduler: &Arc<dyn Scheduler>) -> Result<Opened> {
    let dirs = &config.dirs;
    let mut found = look(config, lanes, scheduler);
    if let Some(side) = found.iter().position(|it| is_unusable(it, ErrorKind::Unsupported)) {
        return Err(found[side].absence(&dirs[side]));
    }
    if let Some(side) = (0..2).find(|&side| config.promote && is_deserted(&found, side))
        && let Found::Half(link, _) | Found::Plain(link) =
            std::mem::replace(&mut found[side], Found::Empty)
    {
        found[side] = Found::under(Link::new(promote(link.into_lock())?)?)?;
    }
    if let [Found::Empty | Found::Plain(_), Found::Empty] = &found {
        found[0] = gain(config, std::mem::replace(&mut found[0], Found::Empty), scheduler)?;
    }
    // A plain log beside nothing is the only one that is taken in.
    match &found {
        [Found::Plain(_), other] if other.rank().is_none() => return Err(other.absence(&dirs[1])),
        [Found::Plain(_), _] => return Err(found[0].absence(&dirs[0])),
        [Found::Empty, Found::Plain(_)] => {
            let message =
                "the mirror's path holds a log, and the log's own path none; swap the two";
            return Err(Error::new(ErrorKind::AlreadyExists, message).in_file(&dirs[1].path));
        }
        [_, Found::Plain(_)] => return Err(found[1].absence(&dirs[1])),
        _ => {}
    }

    let links = found.each_ref().map(|found| match found {
        Found::Half(link, _) => Some(link.clone()),
        _ => None,
    });
    let blocks = links.iter().flatten().map(|link| link.place.blocks).reduce(Blocks::common);
    let mut listing = Listing::default();
    let (survivor, cause, mended) = match (rule(found.each_ref().map(Found::rank)), &links) {
        (Ruling::Tie, [Some(a), Some(b)]) => match reconcile(config, [a, b])? {
            Tie::Level(shared, mended) => {
                listing = shared;
                (None, None, mended)
            }
            Tie::Broken(out, cause) => (Some(1 - out), Some(cause), [0; 2]),
        },
        (Ruling::Leads(side), _) => {
            (Some(side), Some(found[1 - side].absence(&dirs[1 - side])), [0; 2])
        }
        (Ruling::Missing(side), _) => return Err(missing(&found, side, dirs)),
        _ => return Err(split(dirs.each_ref())),
    };
    let (rank, blocks) = (found[survivor.unwrap_or(0)].rank(), blocks.expect("a half rules"));
    let mut opened = Opened {
        links,
        listing,
        rank: rank.expect("it rules"),
        cause,
        blocks,
        mended,
        is_gaining: false,
    };
    if let Some(side) = survivor {
        go_alone(&mut opened, side, (config, &found[1 - side]))?;
    }
    Ok(opened)
}

fn is_unusable(found: &Found, kind: ErrorKind) -> bool {
    matches!(found, Found::Unusable(error) if error.kind() == kind)
}

/// Whether `side` is a half whose partner could only be replaced after a promotion.
fn is_deserted(found: &[Found; 2], side: Side) -> bool {
    let is_half = match &found[side] {
        Found::Half(_, rank) => rank.standing != Standing::Seeking,
        // Its promotion was interrupted.
        Found::Plain(link) => has_file(link.dir()).is_ok_and(|has_file| has_file),
        _ => false,
    };
    let other = &found[1 - side];
    is_half
        && matches!(other, Found::Empty | Found::Unusable(_))
        && !is_unusable(other, ErrorKind::Locked)
}

/// Looks at both at once. One that hangs holds up the open, unless the other has gone on alone.
fn look(config: &Config, lanes: &[Lanes; 2], scheduler: &Arc<dyn Scheduler>) -> [Found; 2] {
    let (answers, bell) = (Arc::new(Mutex::new([None, None])), Arc::<Event>::default());
    for (side, dir) in config.dirs.iter().cloned().enumerate() {
        let (answers, bell) = (Arc::downgrade(&answers), bell.clone());
        let look = move || catching_panic(|| Ok(Found::in_dir(&dir)));
        lanes[side].post(look, move |found| {
            let found = found.unwrap_or_else(Found::Unusable);
            answers.upgrade().inspect(|answers| answers.lock()[side] = Some(found));
            bell.notify();
        });
    }
    let patience = scheduler.now().saturating_add(config.timeout).saturating_add(PATIENCE);
    loop {
        let (ticket, mut answers) = (bell.ticket(), answers.lock());
        let mut ranks = answers.iter().flatten().filter_map(Found::rank);
        let deadline = ranks.any(|rank| rank.standing != Standing::Paired).then_some(patience);
        if answers.iter().all(Option::is_some) || deadline.is_some_and(|it| scheduler.now() >= it) {
            let silence = |side: Side| {
                let error = Error::new(ErrorKind::Io, "this half does not answer");
                Found::Unusable(error.in_file(&config.dirs[side].path))
            };
            return [0, 1].map(|side| answers[side].take().unwrap_or_else(|| silence(side)));
        }
        drop(answers);
        scheduler.wait(&bell, ticket, deadline);
    }
}

/// Makes a plain log, or a directory in which one is to be created, a half that seeks another.
fn gain(config: &Config, found: Found, scheduler: &Arc<dyn Scheduler>) -> Result<Found> {
    let [dir, other] = &config.dirs;
    if let Found::Empty = found {
        config.may_create.clone()?;
    }
    config.may_gain.clone()?;
    let link = match found {
        Found::Plain(link) => link,
        _ => {
            dir.create()?;
            let link = Link::new(Lock::take(dir)?)?;
            if !is_empty(link.dir())? {
                return Err(Error::new(ErrorKind::Locked, IN_USE).in_file(&dir.path));
            }
            link
        }
    };
    // A mirror that cannot be had at all is a mistake, and not a failing disk.
    other.create()?;
    Lock::take(&other.clone().creating_like(link.dir())).map_err(|error| match error.kind() {
        ErrorKind::Locked => {
            error.with_advice("see that the mirror is not the log's own directory")
        }
        _ => error,
    })?;
    let rank = first_rank(scheduler.random());
    store_rank(link.dir(), rank, &other.path).map(|()| Found::Half(link, rank))
}

fn missing(found: &[Found; 2], side: Side, dirs: &[Dir; 2]) -> Error {
    // An empty one tells least.
    let side = if found[1 - side].rank().is_none() && matches!(found[side], Found::Empty) {
        1 - side
    } else {
        side
    };
    let error = found[side].absence(&dirs[side]);
    if error.kind() == ErrorKind::Locked || found[1 - side].rank().is_none() {
        return error;
    }
    let rest = &dirs[1 - side].path;
    error.with_advice(&format!(
        "it may have records that {rest:?} lacks; bring it back, or promote {rest:?} if it is gone for good"
    ))
}

fn go_alone(opened: &mut Opened, side: Side, (config, other): (&Config, &Found)) -> Result<()> {
    opened.links[1 - side] = None;
    let (link, partner) = (opened.links[side].as_ref().expect("it rules"), &config.dirs[1 - side]);
    opened.listing = Listing::of(link.dir())?;
    if opened.rank.standing == Standing::Seeking {
        opened.is_gaining = matches!(other, Found::Empty) || other.rank().is_some();
        // Its disk may need larger blocks than this one.
        let nearest = || partner.path.ancestors().find_map(|path| partner.vfs().blocks(path).ok());
        opened.blocks = opened
            .is_gaining
            .then(nearest)
            .flatten()
            .into_iter()
            .fold(opened.blocks, Blocks::common);
    } else {
        opened.listing.expect_log(link.dir())?;
    }
    if opened.rank.standing != Standing::Paired {
        return link.confirm_rank(&partner.path);
    }
    opened.rank = raised(opened.rank, Standing::Alone, 0);
    store_rank(link.dir(), opened.rank, &partner.path)?;
    link.dir().sync()
}
