#pragma once

#include "runtime/sources/saved_model.h"

namespace braid {

// Makes `saved` read as if its token table and its head had `vocab` rows, if that is more. New rows
// of weights are the mean of the old, and those of the optimizer's state are 0.
SavedModel with_vocabulary(SavedModel saved, int64_t vocab);

}  // namespace braid
