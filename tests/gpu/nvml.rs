//! A scripted NVML. `rustc --crate-type cdylib` makes the `libnvidia-ml.so.1` that the gate loads.
//!
//! It answers from the folder that SCRIPTED_GPU names, with the figures of a recorded H200:
//!
//! | File | Holds |
//! |---|---|
//! | `cards` | A line for each card: its UUID, major capability, watts and name. MIG instances follow their card |
//! | `processes/ID` | A process's card and bytes |
//! | `fault` | NVML's code for an error, which every call then gives |
//! | `throttled` | Present while the cards are too hot |
//! | `container` | Present where process ids are to be another namespace's |

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::ffi::c_char;
use std::path::PathBuf;

const SUCCESS: u32 = 0;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const THERMAL_SLOWDOWN: u64 = 0x40;
const TOTAL_BYTES: u64 = 150_109_880_320;

/// A line's number in `cards`.
type Device = usize;

#[repr(C)]
pub struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
pub struct Process {
    id: u32,
    bytes: u64,
    instances: [u32; 2],
}

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SCRIPTED_GPU").unwrap_or_default()).join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap_or_default()
}

fn status() -> u32 {
    read("fault").trim().parse().unwrap_or(SUCCESS)
}

fn field(device: Device, number: usize) -> String {
    read("cards").lines().nth(device).and_then(|line| line.splitn(4, ' ').nth(number)).unwrap_or_default().into()
}

fn cards() -> Vec<Device> {
    (0..read("cards").lines().count()).filter(|&device| field(device, 0).starts_with("GPU-")).collect()
}

fn instances(card: Device) -> Vec<Device> {
    (card + 1..).take_while(|&device| field(device, 0).starts_with("MIG-")).collect()
}

fn processes(device: Device) -> Vec<Process> {
    let offset = if path("container").exists() { 5_000_000 } else { 0 };
    let process = |entry: std::fs::DirEntry| {
        let id: u32 = entry.file_name().to_str()?.parse().ok()?;
        let text = std::fs::read_to_string(entry.path()).ok()?;
        let (uuid, bytes) = text.trim().split_once(' ')?;
        let is_here = uuid == field(device, 0) && PathBuf::from(format!("/proc/{id}")).exists();
        is_here.then_some(Process { id: id + offset, bytes: bytes.parse().ok()?, instances: [0; 2] })
    };
    path("processes").read_dir().into_iter().flatten().flatten().filter_map(process).collect()
}

fn give<T>(answer: &mut T, value: T) -> u32 {
    *answer = value;
    status()
}

fn give_device(answer: &mut Device, device: Option<&Device>) -> u32 {
    device.map_or(NOT_FOUND, |&device| give(answer, device))
}

unsafe fn give_text(answer: *mut c_char, text: &str) -> u32 {
    let text = format!("{text}\0");
    // SAFETY: every text is shorter than NVML's smallest buffer.
    unsafe { answer.copy_from(text.as_ptr().cast(), text.len()) };
    status()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> u32 {
    status()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(answer: *mut c_char, _: u32) -> u32 {
    unsafe { give_text(answer, "580.178.04") }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(answer: &mut u32) -> u32 {
    give(answer, cards().len() as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, answer: &mut Device) -> u32 {
    give_device(answer, cards().get(index as usize))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(device: Device, answer: *mut c_char, _: u32) -> u32 {
    unsafe { give_text(answer, &field(device, 0)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(device: Device, answer: *mut c_char, _: u32) -> u32 {
    unsafe { give_text(answer, &field(device, 3)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCudaComputeCapability(device: Device, major: &mut i32, minor: &mut i32) -> u32 {
    *minor = 0;
    give(major, field(device, 1).parse().unwrap_or(0))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPowerManagementLimit(device: Device, milliwatts: &mut u32) -> u32 {
    give(milliwatts, field(device, 2).parse().unwrap_or(0) * 1000)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetClockInfo(_: Device, _: u32, megahertz: &mut u32) -> u32 {
    give(megahertz, 1980)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(_: Device, reasons: &mut u64) -> u32 {
    give(reasons, if path("throttled").exists() { THERMAL_SLOWDOWN } else { 0 })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigMode(device: Device, current: &mut u32, pending: &mut u32) -> u32 {
    *pending = u32::from(!instances(device).is_empty());
    give(current, *pending)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMaxMigDeviceCount(_: Device, count: &mut u32) -> u32 {
    give(count, 7)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(card: Device, index: u32, answer: &mut Device) -> u32 {
    give_device(answer, instances(card).get(index as usize))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: Device, answer: &mut Memory) -> u32 {
    let used = processes(device).iter().map(|process| process.bytes).sum::<u64>().min(TOTAL_BYTES);
    give(answer, Memory { version: answer.version, total: TOTAL_BYTES, reserved: 0, free: TOTAL_BYTES - used, used })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Device,
    count: &mut u32,
    answer: *mut Process,
) -> u32 {
    let found = processes(device);
    let room = std::mem::replace(count, found.len() as u32);
    if room < *count {
        return INSUFFICIENT_SIZE;
    }
    for (place, process) in found.into_iter().enumerate() {
        // SAFETY: the caller has said that there is room.
        unsafe { answer.add(place).write(process) };
    }
    status()
}
