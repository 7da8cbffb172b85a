//! Rare events that an operator wants to hear of. They go to `tracing` if that feature is on.

macro_rules! event {
    ($level:ident, $($field:ident = $value:expr),+; $message:literal) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(target: "pagewal", tracing::Level::$level, $($field = ?$value),+, $message);
        #[cfg(not(feature = "tracing"))]
        let _ = ($(&$value),+);
    }};
}

pub(crate) use event;
