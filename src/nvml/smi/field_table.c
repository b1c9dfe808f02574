/* Every field, with the NVML call that gives it. */
#include "nvml/smi/readers.h"

#define READ(reader, ...) .read = reader, .arguments = {__VA_ARGS__}
#define TEXT(function) .read = read_text, .call.text = function
#define INDEXED(function, index) READ(read_indexed, index), .call.indexed = function
#define PAIR(function, output) READ(read_pair, output), .call.pair = function
#define VALUE(id) READ(read_field_value, NVML_FI_DEV_##id)
#define POWER(id, scope) "W", READ(read_field_value, NVML_FI_DEV_POWER_##id, NVML_POWER_SCOPE_##scope)

/* `function`, after the compiler has checked that it takes a device and a pointer to `type`. */
#define FILLING(function, type)                                                                                        \
    .call.structure = _Generic(&function, nvmlReturn_t(*)(nvmlDevice_t, type *)                                        \
                               : (nvmlReturn_t(*)(nvmlDevice_t, void *))function)
#define MEMBER_OF(function, type, version, name)                                                                       \
    FILLING(function, type), .member = {version, offsetof(type, name), sizeof((type *)0)->name,                        \
                                        _Generic(((type *)0)->name, int                                                \
                                                 : true, default                                                       \
                                                 : false)}
#define MEMBER(...) .read = read_member, MEMBER_OF(__VA_ARGS__)
#define SCALAR(function, type) .read = read_member, FILLING(function, type), .member.size = sizeof(type)
#define NUMBER(function) SCALAR(function, unsigned)

#define PCI(name) MEMBER(nvmlDeviceGetPciInfo_v3, nvmlPciInfo_t, 0, name)
#define PCI_CLASS(name) MEMBER(nvmlDeviceGetPciInfoExt, nvmlPciInfoExt_t, nvmlPciInfoExt_v1, name)
#define MEMORY(name) "MiB", MEMBER(nvmlDeviceGetMemoryInfo_v2, nvmlMemory_v2_t, nvmlMemory_v2, name)
#define BAR1(name) "MiB", MEMBER(nvmlDeviceGetBAR1MemoryInfo, nvmlBAR1Memory_t, 0, name)
#define PROTECTED(name) "MiB", MEMBER(nvmlDeviceGetConfComputeProtectedMemoryUsage, nvmlMemory_t, 0, name)
#define CLOCK(function, type) "MHz", INDEXED(nvmlDeviceGet##function, NVML_CLOCK_##type)
#define THRESHOLD(name) INDEXED(nvmlDeviceGetTemperatureThreshold, NVML_TEMPERATURE_THRESHOLD_##name)
#define SRAM(name) MEMBER(nvmlDeviceGetSramEccErrorStatus, nvmlEccSramErrorStatus_t, nvmlEccSramErrorStatus_v1, name)
#define REPAIR(name) MEMBER(nvmlDeviceGetRepairStatus, nvmlRepairStatus_t, nvmlRepairStatus_v1, name)
#define REMAPPED(name) MEMBER(nvmlDeviceGetRemappedRows_v2, nvmlRemappedRowsInfo_v2_t, 0, name)
#define BANKS(name) MEMBER(nvmlDeviceGetRowRemapperHistogram, nvmlRowRemapperHistogramValues_t, 0, name)
#define CAPTURE(name) MEMBER(nvmlDeviceGetFBCStats, nvmlFBCStats_t, 0, name)

#define SWITCH .format = "Disabled|Enabled"
#define YES_NO .format = "No|Yes"
#define HEX(digits) .format = "0x%0" #digits "llX"

#define REASON_NAMES(name) "clocks_event_reasons." name "|clocks_throttle_reasons." name
#define REASON(bit)                                                                                                    \
    .format = "Not Active|Active", READ(read_member_bit, nvmlClocks##bit),                                             \
    FILLING(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long), .member.size = sizeof(unsigned long long)

#define ECC_COUNT(names, type, counter, location)                                                                      \
    {                                                                                                                  \
        names, READ(read_ecc_errors, NVML_MEMORY_ERROR_TYPE_##type, counter, NVML_MEMORY_LOCATION_##location)          \
    }
#define ECC_COUNTS(prefix, ...)                                                                                        \
    ECC_COUNT(prefix "device_memory", __VA_ARGS__, DEVICE_MEMORY), ECC_COUNT(prefix "dram", __VA_ARGS__, DRAM),        \
        ECC_COUNT(prefix "register_file", __VA_ARGS__, REGISTER_FILE),                                                 \
        ECC_COUNT(prefix "l1_cache", __VA_ARGS__, L1_CACHE), ECC_COUNT(prefix "l2_cache", __VA_ARGS__, L2_CACHE),      \
        ECC_COUNT(prefix "texture_memory", __VA_ARGS__, TEXTURE_MEMORY), ECC_COUNT(prefix "cbu", __VA_ARGS__, CBU),    \
        ECC_COUNT(prefix "sram", __VA_ARGS__, SRAM), ECC_COUNT(prefix "total", __VA_ARGS__, COUNT)

#define OPERATION_MODES .format = "All On|Compute|Low Double Precision"
#define DRIVER_MODELS .format = "WDDM|TCC|MCDM"

const struct field field_table[] = {
    {"timestamp", .read = read_timestamp},
    {"driver_version", .read = read_driver_version},
    {".nvml_version", .read = read_nvml_version},
    {".cuda_version", .read = read_cuda_version},
    {"count", .read = read_count},

    /* Identity */
    {"index", NUMBER(nvmlDeviceGetIndex)},
    {"name|gpu_name", TEXT(nvmlDeviceGetName)},
    {"uuid|gpu_uuid", TEXT(nvmlDeviceGetUUID)},
    {"serial|gpu_serial", TEXT(nvmlDeviceGetSerial)},
    {"vbios_version", TEXT(nvmlDeviceGetVbiosVersion)},
    {"compute_cap", .read = read_compute_capability},
    {".brand", NUMBER(nvmlDeviceGetBrand),
     .format = "Unknown|Quadro|Tesla|NVS|GRID|GeForce|Titan|NVIDIA Virtual Applications|NVIDIA Virtual PC|"
               "NVIDIA Virtual Compute Server|NVIDIA RTX Virtual Workstation|NVIDIA Cloud Gaming|Quadro RTX|NVIDIA RTX|"
               "NVIDIA|GeForce RTX|Titan RTX"},
    {".architecture", NUMBER(nvmlDeviceGetArchitecture),
     .format =
         "Unknown|Unknown|Kepler|Maxwell|Pascal|Volta|Turing|Ampere|Ada Lovelace|Hopper|Blackwell|Unknown|Unknown|"
         "Rubin"},
    {".pdi", .format = "0x%llx", MEMBER(nvmlDeviceGetPdi, nvmlPdi_t, nvmlPdi_v1, value)},
    {".minor_number", NUMBER(nvmlDeviceGetMinorNumber)},
    {".multi_gpu_board", YES_NO, NUMBER(nvmlDeviceGetMultiGpuBoard)},
    {".board_id", .format = "0x%llx", NUMBER(nvmlDeviceGetBoardId)},
    {".board_part_number", TEXT(nvmlDeviceGetBoardPartNumber)},
    {"platform.module_id", NUMBER(nvmlDeviceGetModuleId)},
    {"inforom.img|inforom.image", TEXT(nvmlDeviceGetInforomImageVersion)},
    {"inforom.oem", READ(read_inforom, NVML_INFOROM_OEM)},
    {"inforom.ecc", READ(read_inforom, NVML_INFOROM_ECC)},
    {"inforom.pwr|inforom.power", READ(read_inforom, NVML_INFOROM_POWER)},
    {".gsp_version", .read = read_gsp_version},

    /* PCI */
    {"pci.bus_id|gpu_bus_id", .read = read_bus_id},
    {"pci.domain", HEX(4), PCI(domain)},
    {"pci.bus", HEX(2), PCI(bus)},
    {"pci.device", HEX(2), PCI(device)},
    {"pci.baseClass", HEX(1), PCI_CLASS(baseClass)},
    {"pci.subClass", HEX(1), PCI_CLASS(subClass)},
    {"pci.device_id", HEX(8), PCI(pciDeviceId)},
    {"pci.sub_device_id", HEX(8), PCI(pciSubSystemId)},
    {"pcie.link.gen.current", NUMBER(nvmlDeviceGetCurrPcieLinkGeneration)},
    {"pcie.link.gen.gpucurrent", NUMBER(nvmlDeviceGetCurrPcieLinkGeneration)},
    {"pcie.link.gen.max", NUMBER(nvmlDeviceGetMaxPcieLinkGeneration)},
    {"pcie.link.gen.gpumax", NUMBER(nvmlDeviceGetGpuMaxPcieLinkGeneration)},
    {"pcie.link.width.current", NUMBER(nvmlDeviceGetCurrPcieLinkWidth)},
    {"pcie.link.width.max", NUMBER(nvmlDeviceGetMaxPcieLinkWidth)},
    {".pcie.replays", NUMBER(nvmlDeviceGetPcieReplayCounter)},
    {".pcie.replay_rollovers", VALUE(PCIE_REPLAY_ROLLOVER_COUNTER)},
    {".pcie.sent", "KB/s", INDEXED(nvmlDeviceGetPcieThroughput, NVML_PCIE_UTIL_TX_BYTES)},
    {".pcie.received", "KB/s", INDEXED(nvmlDeviceGetPcieThroughput, NVML_PCIE_UTIL_RX_BYTES)},

    /* Modes */
    {"display_mode", SWITCH, NUMBER(nvmlDeviceGetDisplayMode)},
    {"display_attached", YES_NO, NUMBER(nvmlDeviceGetDisplayMode)},
    {"display_active", SWITCH, NUMBER(nvmlDeviceGetDisplayActive)},
    {"persistence_mode", SWITCH, NUMBER(nvmlDeviceGetPersistenceMode)},
    {"addressing_mode", .format = "None|HMM|ATS",
     MEMBER(nvmlDeviceGetAddressingMode, nvmlDeviceAddressingMode_t, nvmlDeviceAddressingMode_v1, value)},
    {"compute_mode", .format = "Default|Exclusive_Thread|Prohibited|Exclusive_Process",
     NUMBER(nvmlDeviceGetComputeMode)},
    {"accounting.mode", SWITCH, NUMBER(nvmlDeviceGetAccountingMode)},
    {"accounting.buffer_size", NUMBER(nvmlDeviceGetAccountingBufferSize)},
    {"driver_model.current", DRIVER_MODELS, PAIR(nvmlDeviceGetDriverModel, 0)},
    {"driver_model.pending", DRIVER_MODELS, PAIR(nvmlDeviceGetDriverModel, 1)},
    {"gom.current|gpu_operation_mode.current", OPERATION_MODES, PAIR(nvmlDeviceGetGpuOperationMode, 0)},
    {"gom.pending|gpu_operation_mode.pending", OPERATION_MODES, PAIR(nvmlDeviceGetGpuOperationMode, 1)},
    {"mig.mode.current", SWITCH, PAIR(nvmlDeviceGetMigMode, 0)},
    {"mig.mode.pending", SWITCH, PAIR(nvmlDeviceGetMigMode, 1)},
    {"gsp.mode.current", SWITCH, PAIR(nvmlDeviceGetGspFirmwareMode, 0)},
    {"gsp.mode.default", SWITCH, PAIR(nvmlDeviceGetGspFirmwareMode, 1)},
    {"c2c.mode", SWITCH, MEMBER(nvmlDeviceGetC2cModeInfoV, nvmlC2cModeInfo_v1_t, 0, isC2cEnabled)},
    {".virtualization", .format = "None|Pass-Through|VGPU|Host VGPU|Host VSGA",
     NUMBER(nvmlDeviceGetVirtualizationMode)},
    {".host_vgpu_mode", .format = "Non SR-IOV|SR-IOV", NUMBER(nvmlDeviceGetHostVgpuMode)},
    {"gpu_recovery_action", .format = "None|Reset|Reboot|Drain P2P|Drain and Reset", VALUE(GET_GPU_RECOVERY_ACTION)},
    {".egm", .format = "disabled|enabled", READ(read_member_bit, NVML_DEV_CAP_EGM),
     MEMBER_OF(nvmlDeviceGetCapabilities, nvmlDeviceCapabilities_t, nvmlDeviceCapabilities_v1, capMask)},
    {"fabric.state", .format = "N/A|Not Started|In Progress|Completed", READ(read_fabric, FABRIC_STATE)},
    {"fabric.status", READ(read_fabric, FABRIC_STATUS)},
    {"fabric.cliqueId", READ(read_fabric, FABRIC_CLIQUE)},
    {"fabric.clusterUuid", READ(read_fabric, FABRIC_CLUSTER)},

    /* Memory */
    {"memory.total", MEMORY(total)},
    {"memory.reserved", MEMORY(reserved)},
    {"memory.used", MEMORY(used)},
    {"memory.free", MEMORY(free)},
    {".bar1.total", BAR1(bar1Total)},
    {".bar1.used", BAR1(bar1Used)},
    {".bar1.free", BAR1(bar1Free)},
    {"protected_memory.total", PROTECTED(total)},
    {"protected_memory.used", PROTECTED(used)},
    {"protected_memory.free", PROTECTED(free)},
    {"dramEncryption.mode.current", SWITCH, READ(read_dram_encryption, 0)},
    {"dramEncryption.mode.pending", SWITCH, READ(read_dram_encryption, 1)},

    /* Memory's errors */
    {"ecc.mode.current", SWITCH, PAIR(nvmlDeviceGetEccMode, 0)},
    {"ecc.mode.pending", SWITCH, PAIR(nvmlDeviceGetEccMode, 1)},
    ECC_COUNTS("ecc.errors.corrected.volatile.", CORRECTED, NVML_VOLATILE_ECC),
    ECC_COUNTS("ecc.errors.corrected.aggregate.", CORRECTED, NVML_AGGREGATE_ECC),
    ECC_COUNTS("ecc.errors.uncorrected.volatile.", UNCORRECTED, NVML_VOLATILE_ECC),
    ECC_COUNTS("ecc.errors.uncorrected.aggregate.", UNCORRECTED, NVML_AGGREGATE_ECC),
    {"ecc.errors.uncorrected.volatile.sram.parity", SRAM(volatileUncParity)},
    {"ecc.errors.uncorrected.volatile.sram.secded", SRAM(volatileUncSecDed)},
    {"ecc.errors.uncorrected.aggregate.sram.parity", SRAM(aggregateUncParity)},
    {"ecc.errors.uncorrected.aggregate.sram.secded", SRAM(aggregateUncSecDed)},
    {"ecc.errors.uncorrected.aggregate.sram.thresholdExceeded", YES_NO, SRAM(bThresholdExceeded)},
    {"ecc.errors.uncorrected.aggregate.sram.l2", SRAM(aggregateUncBucketL2)},
    {"ecc.errors.uncorrected.aggregate.sram.sm", SRAM(aggregateUncBucketSm)},
    {"ecc.errors.uncorrected.aggregate.sram.mcu", SRAM(aggregateUncBucketMcu)},
    {"ecc.errors.uncorrected.aggregate.sram.pcie", SRAM(aggregateUncBucketPcie)},
    {"ecc.errors.uncorrected.aggregate.sram.other", SRAM(aggregateUncBucketOther)},
    {".repair.channel", YES_NO, REPAIR(bChannelRepairPending)},
    {".repair.tpc", YES_NO, REPAIR(bTpcRepairPending)},
    {".unrepairable", YES_NO,
     MEMBER(nvmlDeviceGetUnrepairableMemoryFlag_v1, nvmlUnrepairableMemoryStatus_v1_t, 0, bUnrepairableMemory)},
    {"retired_pages.single_bit_ecc.count|retired_pages.sbe",
     READ(read_retired_pages, NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS)},
    {"retired_pages.double_bit.count|retired_pages.dbe",
     READ(read_retired_pages, NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR)},
    {"retired_pages.pending", YES_NO, NUMBER(nvmlDeviceGetRetiredPagesPendingStatus)},
    {"remapped_rows.correctable|remapped_rows.sbe", READ(read_remapped_rows, 0)},
    {"remapped_rows.uncorrectable|remapped_rows.dbe", READ(read_remapped_rows, 1)},
    {"remapped_rows.correctable_inactive", REMAPPED(corrInactiveRemaps)},
    {"remapped_rows.uncorrectable_inactive", REMAPPED(uncInactiveRemaps)},
    {"remapped_rows.pending", YES_NO, READ(read_remapped_rows, 2)},
    {"remapped_rows.failure", YES_NO, READ(read_remapped_rows, 3)},
    {"remapped_rows.histogram.max", BANKS(max)},
    {"remapped_rows.histogram.high", BANKS(high)},
    {"remapped_rows.histogram.partial", BANKS(partial)},
    {"remapped_rows.histogram.low", BANKS(low)},
    {"remapped_rows.histogram.none", BANKS(none)},

    /* Load */
    {"utilization.gpu", "%", MEMBER(nvmlDeviceGetUtilizationRates, nvmlUtilization_t, 0, gpu)},
    {"utilization.memory", "%", MEMBER(nvmlDeviceGetUtilizationRates, nvmlUtilization_t, 0, memory)},
    {"utilization.encoder", "%", PAIR(nvmlDeviceGetEncoderUtilization, 0)},
    {"utilization.decoder", "%", PAIR(nvmlDeviceGetDecoderUtilization, 0)},
    {"utilization.jpeg", "%", PAIR(nvmlDeviceGetJpgUtilization, 0)},
    {"utilization.ofa", "%", PAIR(nvmlDeviceGetOfaUtilization, 0)},
    {"encoder.stats.sessionCount", READ(read_encoder_stats, 0)},
    {"encoder.stats.averageFps", READ(read_encoder_stats, 1)},
    {"encoder.stats.averageLatency", READ(read_encoder_stats, 2)},
    {".capture.sessions", CAPTURE(sessionsCount)},
    {".capture.fps", CAPTURE(averageFPS)},
    {".capture.latency", CAPTURE(averageLatency)},

    /* Heat */
    {"fan.speed", "%", NUMBER(nvmlDeviceGetFanSpeed)},
    {"temperature.gpu", INDEXED(nvmlDeviceGetTemperature, NVML_TEMPERATURE_GPU)},
    {"temperature.gpu.tlimit",
     MEMBER(nvmlDeviceGetMarginTemperature, nvmlMarginTemperature_t, nvmlMarginTemperature_v1, marginTemperature)},
    {"temperature.memory", VALUE(MEMORY_TEMP)},
    {".tlimit.shutdown", VALUE(TEMPERATURE_SHUTDOWN_TLIMIT)},
    {".tlimit.slowdown", VALUE(TEMPERATURE_SLOWDOWN_TLIMIT)},
    {".tlimit.gpu_max", VALUE(TEMPERATURE_GPU_MAX_TLIMIT)},
    {".tlimit.memory_max", VALUE(TEMPERATURE_MEM_MAX_TLIMIT)},
    {".threshold.shutdown", THRESHOLD(SHUTDOWN)},
    {".threshold.slowdown", THRESHOLD(SLOWDOWN)},
    {".threshold.gpu_max", THRESHOLD(GPU_MAX)},
    {".threshold.memory_max", THRESHOLD(MEM_MAX)},
    {".target", THRESHOLD(ACOUSTIC_CURR)},
    {".target.min", THRESHOLD(ACOUSTIC_MIN)},
    {".target.max", THRESHOLD(ACOUSTIC_MAX)},

    /* Power */
    {"power.management", SWITCH, NUMBER(nvmlDeviceGetPowerManagementMode)},
    {"power.draw", "W", NUMBER(nvmlDeviceGetPowerUsage)},
    {"power.draw.average|gpu.power.draw.average", POWER(AVERAGE, GPU)},
    {"power.draw.instant|gpu.power.draw.instant", POWER(INSTANT, GPU)},
    {"power.limit|gpu.power.requested_limit", "W", NUMBER(nvmlDeviceGetPowerManagementLimit)},
    {"enforced.power.limit|gpu.power.current_limit", "W", NUMBER(nvmlDeviceGetEnforcedPowerLimit)},
    {"power.default_limit|gpu.power.default_limit", "W", NUMBER(nvmlDeviceGetPowerManagementDefaultLimit)},
    {"power.min_limit|gpu.power.min_limit", "W", PAIR(nvmlDeviceGetPowerManagementLimitConstraints, 0)},
    {"power.max_limit|gpu.power.max_limit", "W", PAIR(nvmlDeviceGetPowerManagementLimitConstraints, 1)},
    {".memory.power.average", POWER(AVERAGE, MEMORY)},
    {".memory.power.instant", POWER(INSTANT, MEMORY)},
    {"module.power.draw.average", POWER(AVERAGE, MODULE)},
    {"module.power.draw.instant", POWER(INSTANT, MODULE)},
    {"module.power.limit|module.power.requested_limit", POWER(REQUESTED_LIMIT, MODULE)},
    {"module.enforced.power.limit|module.power.current_limit", POWER(CURRENT_LIMIT, MODULE)},
    {"module.power.default_limit", POWER(DEFAULT_LIMIT, MODULE)},
    {"module.power.min_limit", POWER(MIN_LIMIT, MODULE)},
    {"module.power.max_limit", POWER(MAX_LIMIT, MODULE)},

    /* Clocks */
    {"pstate", .format = "P%lld", NUMBER(nvmlDeviceGetPerformanceState)},
    {"clocks.current.graphics|clocks.gr", CLOCK(ClockInfo, GRAPHICS)},
    {"clocks.current.sm|clocks.sm", CLOCK(ClockInfo, SM)},
    {"clocks.current.memory|clocks.mem", CLOCK(ClockInfo, MEM)},
    {"clocks.current.video|clocks.video", CLOCK(ClockInfo, VIDEO)},
    {"clocks.applications.graphics|clocks.applications.gr", CLOCK(ApplicationsClock, GRAPHICS)},
    {"clocks.applications.memory|clocks.applications.mem", CLOCK(ApplicationsClock, MEM)},
    {"clocks.default_applications.graphics|clocks.default_applications.gr", CLOCK(DefaultApplicationsClock, GRAPHICS)},
    {"clocks.default_applications.memory|clocks.default_applications.mem", CLOCK(DefaultApplicationsClock, MEM)},
    {"clocks.max.graphics|clocks.max.gr", CLOCK(MaxClockInfo, GRAPHICS)},
    {"clocks.max.sm", CLOCK(MaxClockInfo, SM)},
    {"clocks.max.memory|clocks.max.mem", CLOCK(MaxClockInfo, MEM)},
    {".clocks.max.video", CLOCK(MaxClockInfo, VIDEO)},
    {".clocks.max.boost", CLOCK(MaxCustomerBoostClock, GRAPHICS)},
    {".auto_boost", .format = "Off|On", PAIR(nvmlDeviceGetAutoBoostedClocksEnabled, 0)},
    {".auto_boost.default", .format = "Off|On", PAIR(nvmlDeviceGetAutoBoostedClocksEnabled, 1)},
    {REASON_NAMES("supported"), HEX(16), SCALAR(nvmlDeviceGetSupportedClocksEventReasons, unsigned long long)},
    {REASON_NAMES("active"), HEX(16), SCALAR(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long)},
    {REASON_NAMES("gpu_idle"), REASON(EventReasonGpuIdle)},
    {REASON_NAMES("applications_clocks_setting"), REASON(EventReasonApplicationsClocksSetting)},
    {REASON_NAMES("sw_power_cap"), REASON(EventReasonSwPowerCap)},
    {REASON_NAMES("hw_slowdown"), REASON(ThrottleReasonHwSlowdown)},
    {REASON_NAMES("hw_thermal_slowdown"), REASON(ThrottleReasonHwThermalSlowdown)},
    {REASON_NAMES("hw_power_brake_slowdown"), REASON(ThrottleReasonHwPowerBrakeSlowdown)},
    {REASON_NAMES("sw_thermal_slowdown"), REASON(EventReasonSwThermalSlowdown)},
    {REASON_NAMES("sync_boost"), REASON(EventReasonSyncBoost)},
    {".clocks_event_reasons.display", REASON(EventReasonDisplayClockSetting)},
    {"clocks_event_reasons_counters.sw_power_cap", "us", VALUE(CLOCKS_EVENT_REASON_SW_POWER_CAP)},
    {"clocks_event_reasons_counters.sync_boost", "us", VALUE(CLOCKS_EVENT_REASON_SYNC_BOOST)},
    {"clocks_event_reasons_counters.sw_thermal_slowdown", "us", VALUE(CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN)},
    {"clocks_event_reasons_counters.hw_thermal_slowdown", "us", VALUE(CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN)},
    {"clocks_event_reasons_counters.hw_power_brake_slowdown", "us", VALUE(CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN)},
    {0},
};
