/* The board defines constants_start and ram_start. QEMU loads each section
   where it runs, so nothing is copied at reset. */
ENTRY(reset)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .rodata constants_start : { *(.rodata*) }
  .data ram_start : { *(.data*) }
  .bss : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(8); end = .; }
  stack_top = ram_start + 4M;
}
