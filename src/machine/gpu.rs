//! NVIDIA's GPUs as NVML sees them. The library is loaded at run time, so every build has this.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::Facts;
use super::cuda::{Listing, View};
use crate::error::{Error, Result};

static NVML: LazyLock<std::result::Result<Nvml, NvmlError>> = LazyLock::new(Nvml::init);
static INVENTORY: LazyLock<Inventory> = LazyLock::new(Inventory::take);

/// The facts whose change makes stored numbers worthless, since the probe cannot see it.
pub const DECISIVE_FACTS: [&str; 3] = ["gpu", "driver", "gpu power limit"];

/// The power cap is left out: a busy GPU sits at it, on both sides alike.
const THROTTLES: [(ThrottleReasons, &str); 4] = [
    (ThrottleReasons::HW_SLOWDOWN, "hardware slowdown"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "software thermal slowdown"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "hardware thermal slowdown"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power brake"),
];

#[derive(Default)]
struct Inventory {
    gpus: Vec<Gpu>,
    /// Why some or all cards are not listed.
    fault: Option<Error>,
}

impl Inventory {
    fn take() -> Self {
        let faulty = |error: &NvmlError| Self { fault: Some(failure(error)), ..Self::default() };
        let nvml = match &*NVML {
            Ok(nvml) => nvml,
            Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound) => return Self::default(),
            Err(error) => return faulty(error),
        };
        let slots = match nvml.device_count() {
            Ok(slots) => slots,
            Err(error) => return faulty(&error),
        };
        let mut inventory = Self::default();
        for slot in 0..slots {
            match Gpu::in_slot(nvml, slot) {
                Ok(gpus) => inventory.gpus.extend(gpus),
                Err(error) => inventory.fault = Some(failure(&error)),
            }
        }
        inventory
    }
}

/// A card, or one MIG instance of a card.
pub struct Gpu {
    pub listing: Listing,
    /// Those of its socket. Empty where NVML does not say.
    pub near_cores: Vec<usize>,
    /// It has the memory and the processes.
    device: Device<'static>,
    /// It has the clocks and the temperature.
    card: Device<'static>,
}

/// What is on a GPU at one moment.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub throttling: Option<&'static str>,
    /// Each process's memory. Inside a container, the ids are the host's.
    pub processes: BTreeMap<u32, Option<u64>>,
    pub used_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
}

impl Gpu {
    pub fn all() -> &'static [Self] {
        &INVENTORY.gpus
    }

    /// What NVML answered in place of a card. A machine without the library has no fault.
    pub fn fault() -> Option<Error> {
        INVENTORY.fault.clone()
    }

    /// Of the newest CUDA that the driver runs.
    pub fn cuda_major() -> Option<i32> {
        NVML.as_ref().ok()?.sys_cuda_driver_version().ok().map(nvml_wrapper::cuda_driver_version_major)
    }

    /// The GPU that a process with this view calls `cuda:ordinal`.
    pub fn at(view: &View, ordinal: usize) -> Option<&'static Self> {
        let listings: Vec<&Listing> = Self::all().iter().map(|gpu| &gpu.listing).collect();
        let found = view.find(&listings, ordinal)?;
        Self::all().iter().find(|gpu| gpu.listing.uuid == found.uuid)
    }

    fn in_slot(nvml: &'static Nvml, slot: u32) -> std::result::Result<Vec<Self>, NvmlError> {
        let card = nvml.device_by_index(slot)?;
        let capability = card.cuda_compute_capability().ok().map(|found| (found.major, found.minor));
        let is_divided = card.mig_mode().is_ok_and(|mode| mode.current != 0);
        let places = if is_divided { card.mig_device_count()? } else { 0 };
        let mut devices: Vec<Device> = (0..places).filter_map(|place| card.mig_device_by_index(place).ok()).collect();
        if devices.is_empty() {
            devices.push(nvml.device_by_index(slot)?);
        }
        let gpu = |device: Device<'static>| {
            let listing = Listing { uuid: device.uuid()?, slot, card_uuid: card.uuid()?, capability };
            Ok(Self { listing, near_cores: near_cores(&card), device, card: nvml.device_by_index(slot)? })
        };
        devices.into_iter().map(gpu).collect()
    }

    pub fn name(&self) -> String {
        self.device.name().unwrap_or("unknown NVIDIA GPU".into())
    }

    pub fn fingerprint(&self) -> Facts {
        let memory = self.device.memory_info().ok();
        known([
            ("gpu", Some(self.name())),
            ("driver", self.card.nvml().sys_driver_version().ok()),
            ("gpu memory", memory.map(|memory| format!("{} GiB", memory.total.div_ceil(1 << 30)))),
            ("gpu top clock", self.card.max_clock_info(Clock::SM).ok().map(|clock| format!("{clock} MHz"))),
            ("gpu power limit", self.card.power_management_limit().ok().map(|limit| format!("{} W", limit / 1000))),
        ])
    }

    pub fn state(&self) -> Facts {
        let clock = |kind| self.card.clock_info(kind).ok().map(|clock| format!("{clock} MHz"));
        let temperature = self.card.temperature(TemperatureSensor::Gpu).ok();
        let sample = self.sample().ok();
        known([
            ("gpu clock", clock(Clock::SM)),
            ("gpu memory clock", clock(Clock::Memory)),
            ("gpu temperature", temperature.map(|degrees| format!("{degrees} C"))),
            ("gpu throttling", sample.as_ref().map(|sample| sample.throttling.unwrap_or("none").to_owned())),
            ("other gpu processes", sample.map(|sample| sample.processes.len().to_string())),
        ])
    }

    pub fn sample(&self) -> Result<Sample> {
        let reasons = offered(self.card.current_throttle_reasons())?.unwrap_or(ThrottleReasons::empty());
        let memory = offered(self.device.memory_info())?;
        let mut processes = BTreeMap::new();
        for process in offered(self.device.running_compute_processes())?.unwrap_or_default() {
            let bytes = if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { Some(bytes) } else { None };
            processes.insert(process.pid, bytes);
        }
        Ok(Sample {
            throttling: THROTTLES.iter().find(|(reason, _)| reasons.intersects(*reason)).map(|&(_, name)| name),
            processes,
            used_bytes: memory.as_ref().map(|memory| memory.used),
            free_bytes: memory.map(|memory| memory.free),
        })
    }
}

#[cfg(target_os = "linux")]
fn near_cores(card: &Device) -> Vec<usize> {
    const BITS: usize = std::ffi::c_ulong::BITS as usize;
    let masks = card.cpu_affinity(nix::sched::CpuSet::count() / BITS).unwrap_or_default();
    (0..masks.len() * BITS).filter(|core| masks[core / BITS] >> (core % BITS) & 1 == 1).collect()
}

#[cfg(not(target_os = "linux"))]
fn near_cores(_: &Device) -> Vec<usize> {
    Vec::new()
}

/// Of several cards as if they were one, but with the free memory of the fullest.
pub fn sample_all(gpus: &[&Gpu]) -> Result<Sample> {
    let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
    let mut all = Sample::default();
    for gpu in gpus {
        let sample = gpu.sample()?;
        all.throttling = all.throttling.or(sample.throttling);
        all.used_bytes = sum(all.used_bytes, sample.used_bytes);
        all.free_bytes = all.free_bytes.into_iter().chain(sample.free_bytes).min();
        for (id, bytes) in sample.processes {
            let held = all.processes.entry(id).or_default();
            *held = sum(*held, bytes);
        }
    }
    Ok(all)
}

/// `None` for a figure that this card, driver or user does not have. Any other error is a GPU in trouble.
fn offered<T>(answer: std::result::Result<T, NvmlError>) -> Result<Option<T>> {
    use NvmlError::*;
    match answer {
        Ok(figure) => Ok(Some(figure)),
        Err(NotSupported | NoPermission | FunctionNotFound | FailedToLoadSymbol(_) | IncorrectBits(_)) => Ok(None),
        // The list of processes grew while it was read.
        Err(InsufficientSize(_)) => Ok(None),
        Err(error) => Err(failure(&error)),
    }
}

fn failure(error: &NvmlError) -> Error {
    Error::measure(format!("the GPU cannot be used; NVML says: {error}"))
        .next("check the card and its driver with `nvidia-smi`; a driver that was just upgraded needs a reboot")
}

fn known<const N: usize>(facts: [(&str, Option<String>); N]) -> Facts {
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
