//! What only the builder and the module's own methods can reach: variables, inlining and placing
//! polls by hand, and the driver.

mod by_hand;
mod cost;
mod driver;
mod forced_inlining;
mod variables;
