/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef SPM_CODE_H
#define SPM_CODE_H

#include <stillpoint_host.h>

/* The executable pages of one program. */
struct spm_code {
	void *start;
	size_t size;
};

/* These are in code_area.S. None is for C to call. */
void spm_return_thunk(void);
void spm_indirect_thunk(void);
void spm_compiled_code(void);
extern const size_t spm_compiled_code_size;

int spm_code_init(void);
void spm_code_exit(void);
size_t spm_code_held(void);

enum SpStatus spm_compile(struct SpProgram *program, struct SpCompileOptions *options,
			  struct spm_code *code, struct SpError *error);
void spm_code_free(struct spm_code *code);

#endif /* SPM_CODE_H */
