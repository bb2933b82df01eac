	.text
	.file	"kernel"
	.section	.rodata.cst32,"aM",@progbits,32
	.p2align	5, 0x0
.LCPI0_0:
	.long	4294967295
	.long	4294967295
	.long	4294967295
	.long	4294967295
	.long	4294967295
	.long	4294967295
	.long	0
	.long	0
	.text
	.globl	wootz_kernel
	.p2align	4, 0x90
	.type	wootz_kernel,@function
wootz_kernel:
	subq	%rdx, %rcx
	testq	%rcx, %rcx
	jle	.LBB0_3
	movq	(%rdi), %rax
	movq	8(%rdi), %rsi
	xorl	%edi, %edi
	vmovaps	.LCPI0_0(%rip), %ymm0
	vxorps	%xmm1, %xmm1, %xmm1
	.p2align	4, 0x90
.LBB0_2:
	leaq	(%rdx,%rdi), %r8
	leaq	(%r8,%r8,2), %r9
	vmaskmovps	(%rsi,%r9,8), %ymm0, %ymm2
	vblendps	$192, %ymm1, %ymm2, %ymm2
	shlq	$6, %r8
	vmovups	%ymm1, 32(%rax,%r8)
	vmovups	%ymm2, (%rax,%r8)
	incq	%rdi
	cmpq	%rcx, %rdi
	jne	.LBB0_2
.LBB0_3:
	vzeroupper
	retq
.Lfunc_end0:
	.size	wootz_kernel, .Lfunc_end0-wootz_kernel

	.section	".note.GNU-stack","",@progbits
