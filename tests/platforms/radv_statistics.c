// Compiles SPIR-V files on the first Vulkan device, and prints the driver's statistics of each.
// It submits nothing, so RADV's null device will do.
//
// Usage: radv_statistics (FILE BINDINGS)...
// BINDINGS has a letter for each binding: u for a uniform buffer, and s for a storage buffer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TYPE(name) VK_STRUCTURE_TYPE_##name
#define TRY(call) \
    if ((call) < VK_SUCCESS) exit(fprintf(stderr, "%s failed\n", #call) > 0)

static VkDevice open_device(void) {
    VkApplicationInfo application = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo wanted = {TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
    VkInstance instance;
    TRY(vkCreateInstance(&wanted, NULL, &instance));
    uint32_t count = 1;
    VkPhysicalDevice adapter;
    TRY(vkEnumeratePhysicalDevices(instance, &count, &adapter));
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(adapter, &properties);
    printf("device\tname\t%s\n", properties.deviceName);

    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics = {
        TYPE(PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR),
        .pipelineExecutableInfo = VK_TRUE};
    // As wgpu opens it. RADV compiles what the chip can do without being asked for more.
    VkPhysicalDeviceFeatures features = {.robustBufferAccess = VK_TRUE};
    const char *extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo opening = {
        TYPE(DEVICE_CREATE_INFO), &statistics, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
        .enabledExtensionCount = 1, .ppEnabledExtensionNames = &extension, .pEnabledFeatures = &features};
    VkDevice device;
    TRY(vkCreateDevice(adapter, &opening, NULL, &device));
    return device;
}

static VkPipelineLayout layout_of(VkDevice device, const char *letters) {
    VkDescriptorSetLayoutBinding bindings[64];
    uint32_t count = 0;
    for (; letters[count] && count < COUNT(bindings); count++) {
        VkDescriptorType type =
            letters[count] == 'u' ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        bindings[count] = (VkDescriptorSetLayoutBinding){count, type, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo of_set = {
        TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .bindingCount = count, .pBindings = bindings};
    VkDescriptorSetLayout set;
    TRY(vkCreateDescriptorSetLayout(device, &of_set, NULL, &set));
    VkPipelineLayoutCreateInfo of_pipeline = {
        TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &set};
    VkPipelineLayout layout;
    TRY(vkCreatePipelineLayout(device, &of_pipeline, NULL, &layout));
    return layout;
}

static VkPipeline compile(VkDevice device, const char *path, const char *letters) {
    static uint32_t words[1 << 22];
    FILE *file = fopen(path, "rb");
    TRY(file ? VK_SUCCESS : VK_ERROR_UNKNOWN);
    VkShaderModuleCreateInfo code = {
        TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = fread(words, 1, sizeof words, file), .pCode = words};
    fclose(file);
    VkShaderModule module;
    TRY(vkCreateShaderModule(device, &code, NULL, &module));
    VkComputePipelineCreateInfo wanted = {
        TYPE(COMPUTE_PIPELINE_CREATE_INFO),
        .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR,
        .stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
                  .flags = VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main"},
        .layout = layout_of(device, letters)};
    VkPipeline pipeline;
    TRY(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &wanted, NULL, &pipeline));
    return pipeline;
}

int main(int argc, char **argv) {
    VkDevice device = open_device();
    PFN_vkGetPipelineExecutableStatisticsKHR ask =
        (void *)vkGetDeviceProcAddr(device, "vkGetPipelineExecutableStatisticsKHR");
    for (int at = 1; at + 1 < argc; at += 2) {
        // If the compiler crashes, the last line names the file.
        printf("%s\tstarted\t1\n", argv[at]);
        fflush(stdout);
        VkPipelineExecutableInfoKHR executable = {
            TYPE(PIPELINE_EXECUTABLE_INFO_KHR), .pipeline = compile(device, argv[at], argv[at + 1])};
        VkPipelineExecutableStatisticKHR found[64];
        uint32_t count = COUNT(found);
        for (uint32_t n = 0; n < count; n++) {
            found[n] = (VkPipelineExecutableStatisticKHR){TYPE(PIPELINE_EXECUTABLE_STATISTIC_KHR)};
        }
        TRY(ask(device, &executable, &count, found));
        for (uint32_t n = 0; n < count; n++) {
            printf("%s\t%s\t%llu\n", argv[at], found[n].name, (unsigned long long)found[n].value.u64);
        }
    }
}
