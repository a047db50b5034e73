// Marked with NVTX's C++ classes, and with a counter in one name.
#include <nvtx3/nvtx3.hpp>
#include <string>

#include "steps.h"

struct solver { static constexpr char const *name{"solver"}; };
struct memory_name { static constexpr char const *message{"memory"}; };

static void compute() {
    NVTX3_FUNC_RANGE();
    fake_launch(COMPUTE);
}

int main(int count, char **words) {
    fake_use(0);
    for (int step = 0; goes_on(step, words[count - 1]); step++) {
        std::string name = "step " + std::to_string(step);
        nvtx3::unique_range whole{name};
        compute();
        nvtx3::scoped_range_in<solver> range{nvtx3::registered_string_in<solver>::get<memory_name>()};
        fake_launch(MEMORY);
    }
    fake_finish();
    fake_report();
}
