// The code that runs inside the target. It is position-independent, and here it is only data.
// Names in braces are constants and field offsets from stub.rs.

.pushsection .rodata.wavetap_inject_stub, "a"
.globl wavetap_inject_stub
.hidden wavetap_inject_stub

.set .Lsys_close, 3
.set .Lsys_fstat, 5
.set .Lsys_mmap, 9
.set .Lsys_munmap, 11
.set .Lsys_rt_sigprocmask, 14
.set .Lsys_pread64, 17
.set .Lsys_pwrite64, 18
.set .Lsys_getpid, 39
.set .Lsys_sendfile, 40
.set .Lsys_fcntl, 72
.set .Lsys_unlink, 87
.set .Lsys_readlink, 89
.set .Lsys_sched_setscheduler, 144
.set .Lsys_sched_setaffinity, 203
.set .Lsys_clock_nanosleep, 230
.set .Lsys_openat, 257
.set .Lsys_memfd_create, 319

.macro wavetap_syscall name
    mov eax, offset .Lsys_\name
    syscall
.endm

// Runs on the borrowed thread, with the parameters at rdi. It returns into the signal frame, which
// restores every register, so it saves none.
wavetap_inject_stub:
    push rax                            // aligns the stack, and will hold the pthread_t
    mov r12, rdi
    call [r12 + {ERRNO_LOCATION}]
    mov r13, rax
    mov r14d, [rax]

    xor edi, edi
    mov esi, {BLOCK_SIZE}
    mov edx, 3                          // PROT_READ | PROT_WRITE
    mov r10d, 0x22                      // MAP_PRIVATE | MAP_ANONYMOUS
    mov r8, -1
    xor r9d, r9d
    wavetap_syscall mmap
    mov rbx, rax
    test rax, rax
    js .Lfinished
    mov rdi, rbx
    mov rsi, r12
    mov ecx, {PARAMETERS_SIZE}
    rep movsb

    mov rdi, rsp
    xor esi, esi
    lea rdx, [rip + .Lthread]
    mov rcx, rbx
    call [r12 + {PTHREAD_CREATE}]
    test eax, eax
    jnz .Lno_thread
    mov rdi, [rsp]
    call [r12 + {PTHREAD_DETACH}]
    jmp .Lfinished
.Lno_thread:
    mov ebp, eax
    call .Lunmap_block
    mov rbx, rbp
    neg rbx
.Lfinished:
    mov [r13], r14d
    movabs rdi, {MARKER}
    mov rsi, rbx                        // the block's address, or a negated errno
    wavetap_syscall getpid
    pop rax
    ret

// The new thread, with its block at rdi and then in rbx.
// Its stack holds a `struct stat`, then the device and inode of the image's descriptor.
.Lthread:
    push rbx
    push rbp
    push r12
    push r13
    push r14
    sub rsp, 160
    mov rbx, rdi

    mov edi, 2                          // SIG_SETMASK
    lea rsi, [rip + .Lblockable_signals]
    xor edx, edx
    mov r10d, 8
    wavetap_syscall rt_sigprocmask
    fninit                              // the program may have unmasked floating-point traps
    ldmxcsr [rip + .Ldefault_mxcsr]

    cmp qword ptr [rbx + {RESET_SCHEDULING}], 0
    je .Lcreate_files
    xor edi, edi
    mov esi, 1024
    lea rdx, [rip + .Levery_cpu]        // the kernel narrows this to the cpuset
    wavetap_syscall sched_setaffinity
    xor esi, esi                        // SCHED_OTHER
    lea rdx, [rip + .Lpriority_zero]
    wavetap_syscall sched_setscheduler

.Lcreate_files:
    mov qword ptr [rbx + {CHANNEL_FD}], -1
    mov qword ptr [rbx + {IMAGE_FD}], -1
    call .Lmemfd
    mov [rbx + {CONTROL_FD}], rax
    js .Lno_files
    call .Lmemfd
    mov [rbx + {CHANNEL_FD}], rax
    js .Lno_files
    call .Lmemfd
    mov [rbx + {IMAGE_FD}], rax
    js .Lno_files
    lea rdi, [rip + .Lthread_self]
    lea rsi, [rbx + {OWN_FOLDER}]
    mov edx, 31
    wavetap_syscall readlink
    mov qword ptr [rbx + {STATE}], 1

// Polls for a request. r12 is the patience left and r13 the next nap, in nanoseconds.
.Lnext_request:
    mov r12, [rbx + {PATIENCE}]
    mov r13d, 40000
.Lpoll:
    mov esi, {REQUESTS}
    mov edx, 16
    call .Lread_control
    cmp qword ptr [rbx + {CANCELLED}], 0
    jne .Lgive_up
    mov rax, [rbx + {REQUESTS}]
    cmp rax, [rbx + {REPLIES}]
    jne .Lserve
    sub r12, r13
    js .Lgive_up
    mov rdi, r13
    call .Lnap
    cmp r13, 4000000
    jae .Lpoll
    mov rax, r13
    shr rax, 3
    add r13, rax
    jmp .Lpoll

.Lserve:
    mov esi, {REQUEST}
    mov edx, {REQUEST_SIZE}
    call .Lread_control
    cmp rax, {REQUEST_SIZE}
    jne .Lgive_up
    cmp qword ptr [rbx + {OPERATION}], {RUN}
    je .Lrun
    lea rdi, [rbx + {REPLY}]
    mov ecx, {REPLY_SIZE}
    xor eax, eax
    rep stosb
    cmp qword ptr [rbx + {OPERATION}], {COPY_AND_LOAD}
    je .Lcopy
    call .Lload
    jmp .Lanswer

// The thread writes the file itself, so the path is resolved with the target's root and rights.
.Lcopy:
    mov edi, -100                       // AT_FDCWD
    lea rsi, [rbx + {PATH}]
    mov edx, 0x800c1                    // O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC
    mov r10d, 0x140                     // mode 0500
    wavetap_syscall openat
    mov [rbx + {ERROR}], rax
    test rax, rax
    js .Lanswer
    mov rdi, rax
    mov qword ptr [rsp], 0
.Lcopy_more:
    mov rsi, [rbx + {IMAGE_FD}]
    mov rdx, rsp                        // the offset
    mov r10, [rbx + {IMAGE_SIZE}]
    wavetap_syscall sendfile
    test rax, rax
    jg .Lcopy_more
    mov [rbx + {ERROR}], rax
    call .Lclose
    cmp qword ptr [rbx + {ERROR}], 0
    jne .Lremove_copy
    call .Lload
.Lremove_copy:
    lea rdi, [rbx + {PATH}]
    wavetap_syscall unlink
.Lanswer:
    call .Lreply
    jmp .Lnext_request

.Lrun:
    mov r12, [rbx + {ENTRY}]
    test r12, r12
    jz .Lgive_up
    mov r13, [rbx + {CHANNEL_FD}]
    mov r14, [rbx + {IMAGE_FD}]
    mov rdi, r14
    mov rsi, rsp
    wavetap_syscall fstat
    movups xmm0, [rsp]
    movups [rsp + 144], xmm0
    test rax, rax
    jnz .Lclose_image
    cmp qword ptr [rbx + {KEEP_IMAGE}], 0
    jne .Lenter
.Lclose_image:
    call .Lclose
    mov r14, -1
.Lenter:
    call .Lreply
    mov rdi, [rbx + {CONTROL_FD}]
    call .Lclose
    call .Lunmap_block
    mov edi, r13d
    call r12

    // The program has had time to close the image's descriptor and reuse the number.
    mov rdi, r14
    mov rsi, rsp
    wavetap_syscall fstat
    mov rcx, [rsp]
    xor rcx, [rsp + 144]
    or rax, rcx
    mov rcx, [rsp + 8]
    xor rcx, [rsp + 152]
    or rax, rcx
    jnz .Lreturn
    call .Lclose
    jmp .Lreturn

// With no control file, the error can only be read from the block, so the thread lingers.
.Lno_files:
    mov rbp, rax
    call .Lclose_files
    mov [rbx + {STATE}], rbp
    mov edi, 999999999
    call .Lnap
    jmp .Lleave
.Lgive_up:
    call .Lclose_files
.Lleave:
    call .Lunmap_block
.Lreturn:
    xor eax, eax
    add rsp, 160
    pop r14
    pop r13
    pop r12
    pop rbp
    pop rbx
    ret

// Loads the request's library, and puts its symbol or dlerror's text in the reply.
.Lload:
    push rax
    lea rdi, [rbx + {PATH}]
    mov esi, [rbx + {DLOPEN_FLAGS}]
    call [rbx + {DLOPEN}]
    test rax, rax
    jz .Lexplain
    mov rdi, rax
    lea rsi, [rbx + {SYMBOL}]
    call [rbx + {DLSYM}]
    mov [rbx + {ENTRY}], rax
    test rax, rax
    jnz .Lloaded
.Lexplain:
    mov rax, [rbx + {DLERROR}]
    test rax, rax
    jz .Lloaded
    call rax
    test rax, rax
    jz .Lloaded
    xor ecx, ecx
.Lnext_character:
    mov dl, [rax + rcx]
    mov [rbx + rcx + {TEXT}], dl
    inc ecx
    cmp ecx, {TEXT_BYTES} - 1
    je .Lloaded
    test dl, dl
    jnz .Lnext_character
.Lloaded:
    pop rax
    ret

// Returns a new memfd in rax, or a negated errno and the sign flag. It avoids descriptors 0 to 2:
// a program that has closed those may still write to them.
.Lmemfd:
    lea rdi, [rbx + {NAME}]
    mov esi, 3                          // MFD_CLOEXEC | MFD_ALLOW_SEALING
    wavetap_syscall memfd_create
    cmp rax, 2
    ja .Lmemfd_done
    mov edi, eax
    mov esi, 1030                       // F_DUPFD_CLOEXEC
    mov edx, 3
    wavetap_syscall fcntl
    push rax
    call .Lclose
    pop rax
.Lmemfd_done:
    test rax, rax
    ret

.Lreply:
    mov esi, {REPLY}
    mov edx, {REPLY_SIZE}
    call .Lwrite_control
    mov rax, [rbx + {REQUESTS}]
    mov [rbx + {REPLIES}], rax
    mov esi, {REPLIES}
    mov edx, 8
// These two move rdx bytes at offset rsi of the block to or from their place in the control file.
.Lwrite_control:
    mov eax, offset .Lsys_pwrite64
    jmp .Ltransfer
.Lread_control:
    mov eax, offset .Lsys_pread64
.Ltransfer:
    mov rdi, [rbx + {CONTROL_FD}]
    lea r10, [rsi - {CONTROL}]
    add rsi, rbx
    syscall
    ret

// Sleeps for rdi nanoseconds, less than a second.
.Lnap:
    push rdi
    push 0
    mov edi, 1                          // CLOCK_MONOTONIC
    xor esi, esi
    mov rdx, rsp
    xor r10d, r10d
    wavetap_syscall clock_nanosleep
    add rsp, 16
    ret

.Lclose_files:
    mov rdi, [rbx + {CONTROL_FD}]
    call .Lclose
    mov rdi, [rbx + {CHANNEL_FD}]
    call .Lclose
    mov rdi, [rbx + {IMAGE_FD}]
// Closes rdi. A negative number fails harmlessly.
.Lclose:
    wavetap_syscall close
    ret

.Lunmap_block:
    mov rdi, rbx
    mov esi, {BLOCK_SIZE}
    wavetap_syscall munmap
    ret

.Lblockable_signals:
    .quad {BLOCKABLE_SIGNALS}
.Ldefault_mxcsr:
    .long 0x1f80
.Lpriority_zero:
    .long 0
.Lthread_self:
    .asciz "/proc/thread-self"
.Levery_cpu:
    .fill 1024, 1, 0xff

.org wavetap_inject_stub + {PAGE}
.purgem wavetap_syscall
.popsection
