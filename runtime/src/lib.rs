//! Entry and exit, the frame walker and a moving collector for code compiled by Stillpoint.

#![no_std]
