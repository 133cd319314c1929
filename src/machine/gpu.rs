//! An NVIDIA GPU as NVML sees it. The library is loaded at run time, so every build has this.

use std::sync::LazyLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

use super::Facts;

static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

/// The power cap is left out: a busy GPU sits at it, on both sides alike.
const THROTTLES: [(ThrottleReasons, &str); 4] = [
    (ThrottleReasons::HW_SLOWDOWN, "hardware slowdown"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "software thermal slowdown"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "hardware thermal slowdown"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power brake"),
];

pub struct Gpu(Device<'static>);

impl Gpu {
    /// The GPU that CUDA calls `cuda:ordinal`.
    pub fn at(ordinal: usize) -> Option<Self> {
        let nvml = NVML.as_ref()?;
        let name = match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => visible.split(',').nth(ordinal)?.trim().to_owned(),
            Err(_) => ordinal.to_string(),
        };
        let device = match name.parse() {
            Ok(index) => nvml.device_by_index(index).ok(),
            Err(_) if name.starts_with("GPU-") || name.starts_with("MIG-") => nvml.device_by_uuid(name).ok(),
            Err(_) => None,
        };
        device.map(Self)
    }

    pub fn name(&self) -> String {
        self.0.name().unwrap_or("unknown NVIDIA GPU".into())
    }

    pub fn id(&self) -> String {
        self.0.uuid().unwrap_or("gpu".into())
    }

    /// The major version.
    #[cfg(feature = "candle")]
    pub fn compute_capability(&self) -> Option<i32> {
        self.0.cuda_compute_capability().ok().map(|capability| capability.major)
    }

    pub fn free_memory_bytes(&self) -> Option<u64> {
        self.0.memory_info().ok().map(|memory| memory.free)
    }

    pub fn fingerprint(&self) -> Facts {
        known([
            ("gpu", Some(self.name())),
            ("driver", self.0.nvml().sys_driver_version().ok()),
            ("gpu memory", self.0.memory_info().ok().map(|memory| format!("{} GiB", memory.total.div_ceil(1 << 30)))),
            ("gpu top clock", self.0.max_clock_info(Clock::SM).ok().map(|clock| format!("{clock} MHz"))),
            ("gpu power limit", self.0.power_management_limit().ok().map(|limit| format!("{} W", limit / 1000))),
        ])
    }

    pub fn state(&self) -> Facts {
        let clock = |kind| self.0.clock_info(kind).ok().map(|clock| format!("{clock} MHz"));
        known([
            ("gpu clock", clock(Clock::SM)),
            ("gpu memory clock", clock(Clock::Memory)),
            ("gpu temperature", self.0.temperature(TemperatureSensor::Gpu).ok().map(|degrees| format!("{degrees} C"))),
            ("gpu throttling", Some(self.throttling().unwrap_or("none").to_owned())),
            ("other gpu processes", Some(self.processes().to_string())),
        ])
    }

    pub fn throttling(&self) -> Option<&'static str> {
        let reasons = self.0.current_throttle_reasons().ok()?;
        THROTTLES.iter().find(|(reason, _)| reasons.intersects(*reason)).map(|&(_, name)| name)
    }

    /// Counted rather than named: inside a container NVML gives the host's process ids.
    pub fn processes(&self) -> usize {
        self.0.running_compute_processes().map_or(0, |processes| processes.len())
    }
}

fn known<const N: usize>(facts: [(&str, Option<String>); N]) -> Facts {
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
