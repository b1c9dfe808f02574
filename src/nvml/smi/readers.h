/* The ways in which a field is read from NVML. A comment gives the members of the field that the reader uses. */
#pragma once

#include "nvml/smi/field.h"

typedef nvmlReturn_t reader(const struct field *field, nvmlDevice_t device, struct reading *out);

reader read_text;        /* call.text */
reader read_indexed;     /* call.indexed, with the first argument */
reader read_pair;        /* call.pair; the first argument is 0 or 1, for one of its outputs */
reader read_member;      /* call.structure and member */
reader read_member_bit;  /* the same; 1 if the member has a bit of the first argument, or else 0 */
reader read_field_value; /* the field id and scope id for nvmlDeviceGetFieldValues */

reader read_inforom;       /* an nvmlInforomObject_t */
reader read_ecc_errors;    /* the error type, the counter type, and a location or NVML_MEMORY_LOCATION_COUNT for all */
reader read_retired_pages; /* an nvmlPageRetirementCause_t */
reader read_remapped_rows; /* which output of nvmlDeviceGetRemappedRows, from 0 */
reader read_encoder_stats; /* which output of nvmlDeviceGetEncoderStats, from 0 */
reader read_dram_encryption; /* 0 for the current mode, 1 for the pending one */

enum fabric_part { FABRIC_STATE, FABRIC_STATUS, FABRIC_CLIQUE, FABRIC_CLUSTER };
reader read_fabric; /* an enum fabric_part */

reader read_timestamp, read_count, read_driver_version, read_nvml_version, read_cuda_version;
reader read_bus_id, read_compute_capability, read_gsp_version;

long long reader_number(nvmlValueType_t type, nvmlValue_t value);
