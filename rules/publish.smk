# The targets reports/all and reports/NAME. Committed files are not outputs: checkout times would then decide
# what runs, and a failed job would delete them. With no output the rule always runs, so a failure stays one.
for scope in ["all", *plan.names]:

    rule:
        name:
            f"reports/{scope}"
        input:
            drafted=f"results/_drafted/{scope}",
            news=plan.news(scope),
            profiled=expand("results/{name}/profiled", name=plan.in_scope(scope) if plan.live else []),
        log:
            f"results/_logs/publish.{scope}.log",
        localrule: True
        conda:
            "nsys.yaml"
        params:
            python=plan.python,
            names=plan.in_scope(scope),
            recorded=plan.new_recording(),
        shell:
            "rm {input.drafted:q} && {params.python:q} -m gapline.pipeline publish {params.names:q}"
            " --recorded={params.recorded} 2>&1 | tee {log:q}"
