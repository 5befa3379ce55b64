//! Allocators and code memory that a host lends to Stillpoint.

#![no_std]
