//! Gives each RCCL call that has a count and a data type a further value: their product, in bytes.

use wavetap_trace::{Parameter, ValueFormat};

/// The size of each `ncclDataType_t`, from `ncclInt8` to `ncclFloat8e5m2`.
const TYPE_SIZES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// Where a function's count and data type are among its values.
#[derive(Clone, Copy)]
pub struct Size {
    count: usize,
    data_type: usize,
}

impl Size {
    /// Adds `bytes` before the result, if the parameters give a size.
    pub fn add_parameter(parameters: &mut Vec<Parameter>) -> Option<Self> {
        let place = |wanted: fn(&Parameter) -> bool| {
            let before = &parameters[..parameters.iter().position(wanted)?];
            Some(
                before
                    .iter()
                    .map(|parameter| parameter.count as usize)
                    .sum(),
            )
        };
        let size = Self {
            count: place(|parameter| {
                parameter.name.ends_with("count") && parameter.c_type == "size_t"
            })?,
            data_type: place(|parameter| parameter.c_type == "ncclDataType_t")?,
        };
        let bytes = Parameter {
            name: "bytes".into(),
            c_type: "size_t".into(),
            format: ValueFormat::Unsigned,
            count: 1,
        };
        parameters.insert(parameters.len() - 1, bytes);
        Some(size)
    }

    /// An unknown data type gives 0.
    pub fn add_value(self, values: &mut Vec<u64>) {
        if let (Some(&count), Some(&data_type)) =
            (values.get(self.count), values.get(self.data_type))
        {
            let each = TYPE_SIZES.get(data_type as usize).copied().unwrap_or(0);
            values.insert(values.len() - 1, count.saturating_mul(each));
        }
    }
}
