#include "order/ranks.h"

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"

#define UNSET (-1)

/* Slurm numbers the batch script, and the shell that salloc starts, from here up. */
#define FIRST_SPECIAL_STEP 0xfffffff0

struct launch {
	int64_t rank, world;
	const char *how;
};

struct reader {
	variable_lookup *lookup;
	int error;
};

static int64_t number_in(struct reader *reader, const char *name)
{
	const char *text = reader->lookup(name), *rest = text;
	uint64_t number;

	if (!text || !*text)
		return UNSET;
	if (text_take_number(&rest, &number) && !*rest && number <= UINT32_MAX)
		return (int64_t)number;
	/* torch's own scripts write -1 for "not distributed". */
	if (!same_text(text, "-1"))
		reader->error = fail(EINVAL, "%s is '%s', which isn't a rank or a count", name,
				     text);
	return UNSET;
}

static int64_t either_number(struct reader *reader, const char *name, const char *other)
{
	int64_t number = number_in(reader, name);

	return number == UNSET ? number_in(reader, other) : number;
}

/* Some versions print those special numbers as signed: -5 in a batch script. */
static int64_t slurm_step(struct reader *reader)
{
	const char *name = reader->lookup("SLURM_STEP_ID") ? "SLURM_STEP_ID" : "SLURM_STEPID";
	const char *text = reader->lookup(name);

	return text && *text == '-' ? FIRST_SPECIAL_STEP : number_in(reader, name);
}

/* A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun starts a step. */
static struct launch find_mpi_or_srun(struct reader *reader)
{
	struct launch launches[] = {
		{ number_in(reader, "OMPI_COMM_WORLD_RANK"),
		  number_in(reader, "OMPI_COMM_WORLD_SIZE"),
		  "OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE" },
		{ number_in(reader, "PMI_RANK"), number_in(reader, "PMI_SIZE"),
		  "PMI_RANK and PMI_SIZE" },
	};
	int64_t step = slurm_step(reader);

	for (size_t i = 0; i < ARRAY_SIZE(launches); i++)
		if (launches[i].rank != UNSET || launches[i].world != UNSET)
			return launches[i];
	if (step == UNSET ? number_in(reader, "SLURM_STEP_NUM_TASKS") == UNSET
			  : step >= FIRST_SPECIAL_STEP)
		return (struct launch){ UNSET, UNSET };
	return (struct launch){ number_in(reader, "SLURM_PROCID"),
				either_number(reader, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
				"srun's SLURM_PROCID and task count" };
}

/* Lightning sets WORLD_SIZE, LOCAL_RANK and NODE_RANK, but not RANK. */
static int64_t rank_from_parts(struct reader *reader, int64_t world)
{
	int64_t local = number_in(reader, "LOCAL_RANK");
	int64_t node = either_number(reader, "GROUP_RANK", "NODE_RANK");
	int64_t on_a_node = number_in(reader, "LOCAL_WORLD_SIZE");

	if (local == UNSET || node == 0 || on_a_node == world)
		return local;
	return node == UNSET || on_a_node == UNSET || node > MAX_RANKS ? UNSET
								       : node * on_a_node + local;
}

/* torchrun may itself run under srun, once on each node, so its word comes first. */
static struct launch find_launch(struct reader *reader)
{
	struct launch torch = { number_in(reader, "RANK"), number_in(reader, "WORLD_SIZE"),
				"RANK and WORLD_SIZE" };
	struct launch outer;

	if (torch.rank != UNSET && torch.world != UNSET)
		return torch;
	if (torch.world == 1)
		return (struct launch){ 0, 1, "WORLD_SIZE" };
	outer = find_mpi_or_srun(reader);
	if (torch.world != UNSET && outer.world != torch.world) {
		int64_t rank = rank_from_parts(reader, torch.world);

		return (struct launch){ rank, torch.world,
					rank == UNSET ? torch.how
						      : "LOCAL_RANK, NODE_RANK and WORLD_SIZE" };
	}
	if (torch.rank != UNSET && torch.rank != outer.rank)
		return torch;
	if (outer.world <= 1 && number_in(reader, "LOCAL_RANK") > 0)
		return (struct launch){ number_in(reader, "LOCAL_RANK"), UNSET,
					"LOCAL_RANK and WORLD_SIZE" };
	return outer;
}

static int fill_in(struct rf_options *options, struct launch launch)
{
	bool was_launched = launch.rank != UNSET || launch.world != UNSET;

	if (options->world_size != RF_AUTO && options->world_size != launch.world)
		return fail(EINVAL, "world_size is %ld, which no launcher has set, so set rank too",
			    options->world_size);
	if (options->rank == RF_AUTO)
		options->rank = was_launched ? launch.rank : 0;
	options->world_size = was_launched ? launch.world : 1;
	if (options->rank == UNSET || options->world_size == UNSET)
		return fail(EINVAL,
			    "the environment is half set: of %s, the %s is missing; set rank and "
			    "world_size, or world_size=1 to read everything",
			    launch.how, options->rank == UNSET ? "rank" : "size");
	return 0;
}

int ranks_settle(struct rf_options *options, variable_lookup *lookup, const struct logger *log)
{
	struct reader reader = { lookup };
	struct launch launch = { 0 };
	int err = 0;

	if (options->world_size == 1 && options->rank == RF_AUTO)
		options->rank = 0;
	if (options->rank == RF_AUTO || options->world_size == RF_AUTO) {
		launch = find_launch(&reader);
		err = reader.error ? reader.error : fill_in(options, launch);
	}
	if (err < 0)
		return err;
	if (options->rank >= options->world_size || options->world_size > MAX_RANKS)
		return fail(EINVAL, "there is no rank %ld with a world_size of %ld%s%s",
			    options->rank, options->world_size, launch.how ? ", from " : "",
			    launch.how ? launch.how : "");
	if (launch.how)
		log_line(log, RF_LOG_INFO, "rank %ld of %ld, from %s", options->rank,
			 options->world_size, launch.how);
	return 0;
}
