// A stand-in GPU for LD_PRELOAD: the CPU backend under another type, with memory that it calls its own.
#include "ggml-backend-impl.h"
#include "ggml-cpu.h"

static ggml_backend_reg         registry;
static ggml_backend_device      device;
static ggml_backend_buffer_type memory;

__attribute__((constructor)) static void register_stand_in() {
    const ggml_backend_reg_t cpu = ggml_backend_cpu_reg();

    memory                    = *ggml_backend_cpu_buffer_type();
    memory.device             = &device;
    memory.iface.get_name     = [](ggml_backend_buffer_type_t) { return "StandIn"; };
    memory.iface.is_host      = nullptr;
    memory.iface.alloc_buffer = [](ggml_backend_buffer_type_t type, size_t size) {
        ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
        buffer->buft                 = type;
        return buffer;
    };

    device                       = *ggml_backend_reg_dev_get(cpu, 0);
    device.reg                   = &registry;
    device.iface.get_name        = [](ggml_backend_dev_t) { return "StandIn"; };
    device.iface.get_type        = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device.iface.get_buffer_type = [](ggml_backend_dev_t) { return &memory; };
    device.iface.supports_buft   = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) { return type == &memory; };
    device.iface.supports_op     = [](ggml_backend_dev_t, const ggml_tensor * op) { return op->op != GGML_OP_CUSTOM; };
    device.iface.get_props       = [](ggml_backend_dev_t, ggml_backend_dev_props * props) {
        ggml_backend_dev_get_props(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), props);
        props->type                      = GGML_BACKEND_DEVICE_TYPE_GPU;
        props->caps.buffer_from_host_ptr = false;
    };
    device.iface.init_backend = [](ggml_backend_dev_t self, const char *) {
        ggml_backend_t backend = ggml_backend_cpu_init();
        backend->device        = self;
        return backend;
    };

    registry                        = *cpu;
    registry.iface.get_name         = [](ggml_backend_reg_t) { return "StandIn"; };
    registry.iface.get_device       = [](ggml_backend_reg_t, size_t) { return &device; };
    registry.iface.get_proc_address = nullptr;
    ggml_backend_register(&registry);
}
