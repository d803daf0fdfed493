// The report's renderers, on synthetic reports.
#include <unistd.h>
#include <utf8proc.h>

#include "report/emit.h"
#include "report/format.h"
#include "support/test.h"

static const char special_characters[] = "=1+1 </svg><script>\"a,b\" & \x1b[2J \xff \xef\xbf\xbf";

static void render_chart(report *page, FILE *out) { render_svg(&page->last_item->chart, true, out); }

// The result lives as long as the report.
static const char *render_to_string(report *page, void (*render)(report *, FILE *)) {
    char *text = nullptr;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    assert_non_null(out);
    render(page, out);
    fclose(out);
    const char *copy = arena_format(&page->memory, "%s", text);
    free(text);
    assert_false(page->memory.has_failed);
    return copy;
}

static size_t count_occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

static void assert_fits_terminal(const char *text) {
    for (int columns = 0; *text;) {
        int32_t code = 0;
        const ssize_t size = utf8proc_iterate((const uint8_t *)text, -1, &code);
        assert_true(size > 0);
        assert_true(code == '\n' || utf8proc_category(code) != UTF8PROC_CATEGORY_CC);
        columns = code == '\n' ? 0 : columns + utf8proc_charwidth(code);
        assert_in_range(columns, 0, 80);
        text += size;
    }
}

// Puts `text` in every string field, and ends with a chart.
static void fill_with_text(report *page, const char *text) {
    page->title = text;
    report_add_heading(page, "%s", text);
    report_add_note(page, "%s", text);
    report_add_finding(page, "%s", text);
    report_add_fact(page, text, "%s", text);
    for (int i = 0; i < 4; i++)
        report_add_passage(page, text, text, strlen(text), (size_t)i, strlen(text) / 2);
    const report_column columns[] = {{.name = text, .unit = UNIT_TEXT, .is_key = true},
                                     {.name = "second", .title = text, .unit = UNIT_TEXT, .is_key = true},
                                     {.name = "value", .title = text, .unit_name = text, .bar_scale_id = 1}};
    report_table *table = report_add_table(page, text, text, columns, COUNT(columns));
    for (size_t i = 0; i < COUNT(columns); i++)
        table_add_text(table, "%s", text);
    const chart_options options = {
        text, text, text, .x = {.title = text}, .y = {.title = text}, .is_bar_chart = true};
    report_chart *chart = report_add_chart(page, &options);
    for (int i = 0; i < 2; i++)
        series_add_bar(chart_add_series(chart, "%s", text), text, 1, 0);
}

static report_table *add_times(report *page) {
    const report_column columns[] = {{.name = "layer", .unit = UNIT_COUNT, .is_key = true},
                                     {.name = "small_ns", .unit = UNIT_NS, .bar_scale_id = 1},
                                     {.name = "large_ns", .unit = UNIT_NS, .bar_scale_id = 2}};
    report_table *table = report_add_table(page, "times", nullptr, columns, COUNT(columns));
    const double values[] = {0, 30, 4e6, 1, 60, 1e6};
    for (size_t i = 0; i < COUNT(values); i++)
        table_add_number(table, values[i]);
    table_begin_total_row(table);
    table_add_text(table, "all");
    table_add_spread(table, 90, 2);
    table_add_number(table, 5e6);
    return table;
}

TEST(values_get_three_digits_and_a_fitting_unit) {
    const struct {
        double value;
        unit_kind kind;
        const char *text;
    } cases[] = {
        {61, UNIT_NS, "61.0 ns"},        {999.7, UNIT_NS, "1.00 µs"},    {-1.25e6, UNIT_NS, "-1.25 ms"},
        {7.2e12, UNIT_NS, "7200 s"},     {12288, UNIT_BYTES, "12.3 kB"}, {0.000312, UNIT_SHARE, "0.0312%"},
        {2.1, UNIT_RATIO, "2.10×"},      {12288, UNIT_COUNT, "12288"},   {29.941, UNIT_NUMBER, "29.94"},
        {3e38, UNIT_NUMBER, "3.00e+38"}, {-0.0, UNIT_NUMBER, "0"},       {-NAN, UNIT_NS, "nan"},
        {-INFINITY, UNIT_SHARE, "-inf"}, {3e-7, UNIT_SHARE, "<0.001%"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(format_value(cases[i].value, cases[i].kind).text, cases[i].text);
}

TEST(bars_have_their_own_scales_and_totals_have_none) {
    report page = {.title = "Times"};
    const report_table *table = add_times(&page);
    const double expected[3][2] = {{0.5, 1}, {1, 0.25}, {0, 0}};
    for (size_t row = 0; row < 3; row++)
        for (size_t column = 0; column < 2; column++)
            assert_close(table_get_bar_fraction(table, row, column + 1), expected[row][column], 1e-12, 0);
    const char *text = render_to_string(&page, render_terminal);
    assert_contains(text, "60.0 ns █████████████████");
    assert_contains(text, "90.0 ns ± 2.0 ns   ");
    assert_fits_terminal(text);
    report_free(&page);
}

TEST(csv_has_one_value_on_each_row_under_the_keys_of_all_tables) {
    report page = {.title = "Times"};
    report_add_fact(&page, "CPU", "Some, CPU");
    add_times(&page);
    const report_column columns[] = {{.name = "model", .unit = UNIT_TEXT, .is_key = true},
                                     {.name = "speed", .unit_name = "GB/s"},
                                     {.name = "kl"},
                                     {.name = "rms"}};
    report_table *table = report_add_table(&page, "models", nullptr, columns, COUNT(columns));
    table_add_text(table, "-a \"b\"");
    table_add_number(table, -1.5);
    table_add_missing(table);
    table_add_number(table, INFINITY);
    assert_string_equal(render_to_string(&page, render_csv),
                        "table,layer,model,metric,value,spread,unit,text\n"
                        "facts,,,CPU,,,,\"Some, CPU\"\n"
                        "times,0,,small_ns,30,,ns,\n"
                        "times,0,,large_ns,4000000,,ns,\n"
                        "times,1,,small_ns,60,,ns,\n"
                        "times,1,,large_ns,1000000,,ns,\n"
                        "times,all,,small_ns,90,2,ns,\n"
                        "times,all,,large_ns,5000000,,ns,\n"
                        "models,,\"'-a \"\"b\"\"\",speed,-1.5,,GB/s,\n"
                        "models,,\"'-a \"\"b\"\"\",kl,,,,\n"
                        "models,,\"'-a \"\"b\"\"\",rms,inf,,,\n");
    report_free(&page);
}

TEST(text_stays_text_in_every_format) {
    report page = {};
    fill_with_text(&page, special_characters);
    const char *terminal = render_to_string(&page, render_terminal),
               *csv = render_to_string(&page, render_csv);
    assert_fits_terminal(terminal);
    assert_contains(terminal, "\\x1b[2J \\xff");
    assert_true(count_occurrences(csv, "=1+1") > 0);
    assert_int_equal(count_occurrences(csv, "=1+1"), count_occurrences(csv, "\"'=1+1"));
    const char *markups[] = {render_to_string(&page, render_html), render_to_string(&page, render_chart)};
    for (size_t i = 0; i < COUNT(markups); i++) {
        assert_contains(markups[i], "&#60;script&#62;&#34;a,b&#34; &#38;");
        assert_int_equal(count_occurrences(markups[i], "</svg>"), 1);
        assert_null(strpbrk(markups[i], "\x1b\xff"));
        assert_null(strstr(markups[i], "\xef\xbf\xbf"));
    }
    report_free(&page);
}

TEST(any_text_fits_the_terminal) {
    const char *const pieces[] = {"a",         "word", " ",        "\n", "\t",  "漢",
                                  "e\xcc\x81", "\x07", "\xc2\x9b", ":",  "\xe6"};
    uint64_t seed = 1;
    for (int trial = 0; trial < 100; trial++) {
        char text[1024] = "";
        const uint32_t kinds = 1 + draw_random_index(&seed, COUNT(pieces));
        for (size_t left = draw_random_index(&seed, 200), used = 0; left; left--)
            used += (size_t)sprintf(text + used, "%s", pieces[draw_random_index(&seed, kinds)]);
        report page = {};
        fill_with_text(&page, text);
        assert_fits_terminal(render_to_string(&page, render_terminal));
        report_free(&page);
    }
}

TEST(a_wide_table_splits_and_keeps_every_value_but_details) {
    report page = {.title = "Wide"};
    report_column columns[60] = {{.name = "row", .unit = UNIT_TEXT, .is_key = true}};
    for (size_t i = 1; i < COUNT(columns); i++)
        columns[i] = (report_column){
            .name = "gpt2:wiring=post", .unit = UNIT_COUNT, .bar_scale_id = i % 2 == 1, .is_detail = i == 7};
    report_table *table = report_add_table(&page, "wide", nullptr, columns, COUNT(columns));
    table_add_text(table, "only");
    for (size_t i = 1; i < COUNT(columns); i++)
        table_add_number(table, 1000 + (double)i);
    const char *text = render_to_string(&page, render_terminal);
    assert_fits_terminal(text);
    assert_int_equal(count_occurrences(text, "only"), count_occurrences(text, "─\n"));
    assert_int_equal(count_occurrences(text, "wiring=post"), COUNT(columns) - 2);
    for (size_t i = 1; i < COUNT(columns); i++)
        assert_int_equal(count_occurrences(text, format_value(1000 + (double)i, UNIT_COUNT).text), i != 7);
    report_free(&page);
}

TEST(passages_are_adjacent_with_whole_characters_marked) {
    report page = {.title = "Texts"};
    report_add_passage(&page, "one", "a café", 7, 6, 7);
    report_add_passage(&page, "two", "a bar", 5, 0, 0);
    assert_contains(render_to_string(&page, render_terminal),
                    "\na caf«é»                                 a bar\n");
    const char *html = render_to_string(&page, render_html);
    assert_contains(html, "a caf<mark>é</mark>");
    assert_int_equal(count_occurrences(html, "<mark>"), 1);
    report_free(&page);
}

// Advances `*svg` past the next marker, and returns its y coordinate.
static double read_marker_y(const char **svg) {
    *svg = strstr(*svg, "translate(");
    assert_non_null(*svg);
    *svg = strchr(*svg, ' ');
    return strtod(*svg, nullptr);
}

TEST(points_are_placed_by_value_or_by_logarithm) {
    for (int log = 0; log < 2; log++) {
        report page = {};
        const chart_options options = {"m", "Title", .x = {.title = "depth"},
                                       .y = {.title = "size", .is_log = log}};
        report_series *series = chart_add_series(report_add_chart(&page, &options), "s");
        for (int i = 0; i < 3; i++)
            series_add_point(series, i, pow(10, i), 0);
        const char *svg = render_to_string(&page, render_chart);
        assert_contains(svg, log ? ">size (log scale)<" : ">size<");
        double y[3];
        for (int i = 0; i < 3; i++)
            y[i] = read_marker_y(&svg);
        assert_true(y[1] < y[0]);
        assert_close((y[2] - y[1]) / (y[1] - y[0]), log ? 1 : 10, 0, 0.01);
        report_free(&page);
    }
}

TEST(a_line_is_wider_than_one_that_coincides_with_it) {
    report page = {};
    report_chart *chart = report_add_chart(&page, &(chart_options){.metric = "m", .title = "Title"});
    for (int i = 0; i < 3; i++) {
        report_series *series = chart_add_series(chart, "s");
        for (int x = 0; x < 4; x++)
            series_add_point(series, x, i == 1 ? 10 : x, 0);
    }
    const char *svg = render_to_string(&page, render_chart);
    double widths[3];
    for (int i = 0; i < 3; i++) {
        svg = strstr(strstr(svg, "<polyline"), "stroke-width=\"");
        widths[i] = strtod(strchr(svg, '"') + 1, nullptr);
    }
    assert_true(widths[0] > widths[2] + 2 && widths[1] == widths[2]);
    report_free(&page);
}

TEST(a_page_omits_a_chart_without_points) {
    report page = {.title = "Title"};
    report_series *series =
        chart_add_series(report_add_chart(&page, &(chart_options){.metric = "m", .title = "T"}), "s");
    assert_null(strstr(render_to_string(&page, render_html), "<svg"));
    series_add_point(series, 0, 1, 0);
    assert_contains(render_to_string(&page, render_html), "<svg");
    report_free(&page);
}

TEST(tables_can_share_their_bar_scales) {
    report page = {};
    const report_table *first = add_times(&page);
    report_table *second = report_add_table(&page, "times", nullptr, first->columns, first->column_count);
    table_share_bar_scales(second, first);
    for (int i = 0; i < 3; i++)
        table_add_number(second, 120);
    assert_close(table_get_bar_fraction(first, 1, 1), 0.5, 1e-12, 0);
    assert_close(table_get_bar_fraction(second, 0, 2), 120 / 4e6, 1e-12, 0);
    report_free(&page);
}

TEST(any_values_give_finite_coordinates) {
    const double values[] = {0, 1, 1, -3, 1e-320, 1e-30, 3e38, 1e308, -1e308, NAN, INFINITY, -INFINITY};
    uint64_t seed = 2;
    for (int trial = 0; trial < 1000; trial++) {
        report page = {};
        const chart_options options = {"m", "Title", .x = {.title = "x", .is_log = trial & 1},
                                       .y = {.title = "y", .is_log = trial & 2, .omits_zero = trial & 8},
                                       .is_bar_chart = trial & 4};
        report_chart *chart = report_add_chart(&page, &options);
        for (uint32_t s = draw_random_index(&seed, 3); s; s--) {
            report_series *series = chart_add_series(chart, "s");
            for (uint32_t p = draw_random_index(&seed, 5); p; p--) {
                double v[3];
                for (int i = 0; i < 3; i++)
                    v[i] = values[draw_random_index(&seed, COUNT(values))];
                series_add_point(series, v[0], v[1], v[2]);
            }
        }
        const char *svg = render_to_string(&page, render_chart);
        const size_t labels = count_occurrences(svg, "nan</") + count_occurrences(svg, "inf</");
        assert_int_equal(count_occurrences(svg, "nan") + count_occurrences(svg, "inf"), labels);
        report_free(&page);
    }
}

TEST(a_plotted_column_omits_totals) {
    report page = {};
    const report_table *table = add_times(&page);
    chart_add_column(
        report_add_chart(&page, &(chart_options){"m", "Title", .y.unit = UNIT_NS, .is_bar_chart = true}),
        table, "layer", "small_ns");
    const char *svg = render_to_string(&page, render_chart);
    assert_contains(svg, "small_ns: 60.0 ns");
    assert_int_equal(count_occurrences(svg, "</rect>"), 2);
    report_free(&page);
}

static const command_line *parse_arguments(report *page, const char *const *arguments) {
    static const command reporter = {.name = "test", .flags = {report_flags}};
    command_line *line = arena_alloc(&page->memory, 1, sizeof *line);
    size_t count = 0;
    while (arguments[count])
        count++;
    assert_ok(flags_parse(&reporter, count, (char *const *)arguments, &page->memory, line, &error));
    return line;
}
#define LINE(page, ...) parse_arguments(page, (const char *const[]){__VA_ARGS__, nullptr})

TEST(invalid_flags_are_rejected_before_a_run) {
    report page = {};
    const char *const metrics[] = {"kl", "rms", nullptr}, *directory = create_temp_directory();
    const char *path = arena_format(&page.memory, "%s/out", directory);
    const char *invalid_path = arena_format(&page.memory, "%s/no/out", directory);
    assert_fails(report_check_flags(LINE(&page, "--svg", path, "--metric", "x"), metrics, &error), PN_INVALID,
                 "kl, rms");
    assert_fails(report_check_flags(LINE(&page, "--metric", "kl"), metrics, &error), PN_INVALID, "add --svg");
    assert_fails(report_check_flags(LINE(&page, "--csv", "--json"), metrics, &error), PN_INVALID, "use one");
    assert_fails(report_check_flags(LINE(&page, "--html", invalid_path), nullptr, &error), PN_IO, "no/out");
    assert_fails(report_check_flags(LINE(&page, "--html", directory), nullptr, &error), PN_IO, directory);
    assert_ok(report_check_flags(LINE(&page, "--svg", path, "--metric", "rms"), metrics, &error));
    assert_int_equal(rmdir(directory), 0); // the checks left no file in it
    report_free(&page);
}

TEST(emit_writes_the_chosen_chart_with_the_machine_in_its_footer) {
    report page = {.title = "Title"};
    const char *path = arena_format(&page.memory, "%s/out.svg", create_temp_directory());
    const command_line *line = LINE(&page, "--json", "-t", "3", "--svg", path, "--metric", "rms");
    report_add_machine(&page, nullptr, line, "avx2");
    report_add_chart(&page, &(chart_options){.metric = "kl", .title = "Divergence"});
    assert_fails(report_emit(&page, line, &error), PN_INVALID, "use one of kl");
    report_add_chart(&page, &(chart_options){.metric = "rms", .title = "Growth"});
    assert_ok(report_emit(&page, line, &error));
    char *svg = read_file(path, nullptr);
    assert_contains(svg, ">Growth</text>");
    assert_contains(svg, "threads: 3 · kernels: avx2");
    free(svg);
    page.memory.has_failed = true;
    assert_fails(report_emit(&page, line, &error), PN_NO_MEMORY, "memory");
    report_free(&page);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_get_three_digits_and_a_fitting_unit),
        cmocka_unit_test(bars_have_their_own_scales_and_totals_have_none),
        cmocka_unit_test(csv_has_one_value_on_each_row_under_the_keys_of_all_tables),
        cmocka_unit_test(text_stays_text_in_every_format),
        cmocka_unit_test(any_text_fits_the_terminal),
        cmocka_unit_test(a_wide_table_splits_and_keeps_every_value_but_details),
        cmocka_unit_test(passages_are_adjacent_with_whole_characters_marked),
        cmocka_unit_test(points_are_placed_by_value_or_by_logarithm),
        cmocka_unit_test(a_line_is_wider_than_one_that_coincides_with_it),
        cmocka_unit_test(a_page_omits_a_chart_without_points),
        cmocka_unit_test(tables_can_share_their_bar_scales),
        cmocka_unit_test(any_values_give_finite_coordinates),
        cmocka_unit_test(a_plotted_column_omits_totals),
        cmocka_unit_test(invalid_flags_are_rejected_before_a_run),
        cmocka_unit_test(emit_writes_the_chosen_chart_with_the_machine_in_its_footer),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
