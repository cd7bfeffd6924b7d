//! Each cause's remedy, followed to the letter. The incident must end, with the data whole and a
//! neighbour untouched. `agent-core/tests/followed.rs` lists the causes that have no such test.

mod content;
mod devices;
mod drill;
mod in_use;
mod neighbour;
mod plugins;
mod reader;
mod teardown;
mod wrong_results;
