/* The line of the device with this CUDA ordinal, or 0. CUDA_VISIBLE_DEVICES lists indices or UUID
 * prefixes, and ends at the first entry that names no device. */
static int visible(int ordinal) {
  const char *mask = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
  const char *list = order && !strcmp(order, "PCI_BUS_ID") ? "nvml" : "cuda";
  if (!mask) return permitted("cuda", ordinal);
  for (int line, length; (length = strcspn(mask, ",")); mask += length + (mask[length] == ',')) {
    if (*mask >= '0' && *mask <= '9') line = permitted(list, atoi(mask));
    else for (int n = 0; (line = permitted(list, n)) && strncmp(field(line, "uuid"), mask, length);) n++;
    if (!line || !ordinal--) return line;
  }
  return 0;
}
