//! The engine on a scripted node.

mod advice;
mod answers;
mod causes;
mod checks;
mod cluster;
mod endings;
mod healthy;
mod in_use;
mod inside_the_plugin;
mod interleaving;
mod kernels_words;
mod lives;
mod node;
mod oddities;
mod real_drivers;
mod restarts;
mod same_words;
mod silence;
mod timers;
mod whose_step;

/// What `--evidence minimal` does to an observation. The agent's tests run these scenarios with it.
const MINIMISE: Option<fn(&mut mountscope_core::input::observation::Observation)> = None;
