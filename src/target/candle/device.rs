//! What `device` and `dtype` mean on this machine, with this binary.

use latency_gate_candle::Precision;
use latency_gate_core::plan::{Device, Dtype};

use crate::error::{Error, Result};

const REBUILD: &str = "install the gate with `--features cuda`, or set `device: cpu`";

/// The CUDA ordinal, or `None` for the CPU. Never a silent fallback.
pub fn resolve(device: Device, built_for_cuda: bool, gpu_present: bool) -> Result<Option<usize>> {
    match device {
        Device::Cpu => Ok(None),
        Device::Auto if !gpu_present => Ok(None),
        Device::Auto if built_for_cuda => Ok(Some(0)),
        Device::Auto => {
            Err(Error::measure("this machine has a GPU, but this binary was built without CUDA").next(REBUILD))
        }
        Device::Cuda(ordinal) if built_for_cuda => Ok(Some(ordinal)),
        Device::Cuda(_) => {
            Err(Error::measure("the config asks for `cuda`, but this binary was built without it").next(REBUILD))
        }
    }
}

/// On the CPU Candle's bf16 is several times slower than f32, and GPUs before Ampere lack it.
pub fn resolve_dtype(dtype: Dtype, on_cuda: bool, compute_capability: Option<i32>) -> Precision {
    match dtype {
        Dtype::Auto if !on_cuda => Precision::F32,
        Dtype::Auto if compute_capability.is_some_and(|major| major < 8) => Precision::F16,
        Dtype::Auto => Precision::Bf16,
        Dtype::F32 => Precision::F32,
        Dtype::F16 => Precision::F16,
        Dtype::Bf16 => Precision::Bf16,
    }
}

/// GGUF's kernels are machine code, which runs only on later cards of the generation that it was built for.
///
/// `built_for` is such as `90`. A binary that was built without naming it is checked by the worker.
pub fn require_kernels(built_for: Option<&str>, card: Option<(i32, i32)>) -> Result<()> {
    let built_for = built_for.and_then(|text| text.trim_end_matches(char::is_alphabetic).parse::<i32>().ok());
    let (Some(built_for), Some((major, minor))) = (built_for, card) else { return Ok(()) };
    let (built_major, built_minor) = (built_for / 10, built_for % 10);
    if major == built_major && minor >= built_minor {
        return Ok(());
    }
    Err(Error::measure(format!(
        "this binary's GGUF kernels are for compute capability {built_major}.{built_minor}, and the card has {major}.{minor}"
    ))
    .next(format!("install the archive for this card's generation, or build with CUDA_COMPUTE_CAP={major}{minor}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_never_skipped_silently() {
        assert_eq!(resolve(Device::Auto, true, true).unwrap(), Some(0));
        assert_eq!(resolve(Device::Auto, true, false).unwrap(), None);
        assert_eq!(resolve(Device::Cuda(1), true, false).unwrap(), Some(1));
        assert_eq!(resolve(Device::Cpu, false, true).unwrap(), None);
        for (device, gpu_present) in [(Device::Auto, true), (Device::Cuda(0), false)] {
            assert!(resolve(device, false, gpu_present).unwrap_err().to_string().contains("--features cuda"));
        }
    }

    #[test]
    fn gguf_is_refused_on_a_card_that_its_kernels_do_not_fit() {
        let fits = |built_for, card| require_kernels(Some(built_for), Some(card)).is_ok();
        assert!(fits("80", (8, 0)) && fits("80", (8, 9)) && fits("90a", (9, 0)) && fits("120", (12, 0)));
        assert!(!fits("80", (9, 0)) && !fits("86", (8, 0)) && !fits("90", (8, 9)) && !fits("100", (12, 0)));
        assert!(require_kernels(Some("80"), None).is_ok());
    }

    #[test]
    fn the_automatic_dtype_is_one_that_the_device_runs_well() {
        let auto = |on_cuda, major| resolve_dtype(Dtype::Auto, on_cuda, Some(major));
        assert_eq!([auto(false, 9), auto(true, 7), auto(true, 9)], [Precision::F32, Precision::F16, Precision::Bf16]);
    }
}
