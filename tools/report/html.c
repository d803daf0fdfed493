// A report as one HTML page that needs no script and no other file.
#include <string.h>

#include "report/format.h"

static const char document_head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --background: #fff; --card: #f5f7fa; --text: #1c2330; --secondary: "
    "#5b6576;\n"
    "  --border: #d9dee7; --accent: #3b7dd8; --mark: #ffe08a }\n"
    "@media (prefers-color-scheme: dark) { :root { --background: #12161d; --card: #1b212b; --text: #e4e9f1;\n"
    "  --secondary: #9aa5b6; --border: #333c4b; --accent: #5b9bf0; --mark: #6b5410 } }\n"
    "body { max-width: 76rem; margin: 2rem auto; padding: 0 1.25rem; background: var(--background);\n"
    "  color: var(--text); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word }\n"
    "h2 { margin-top: 2.5rem; padding-bottom: .3rem; border-bottom: 1px solid var(--border) }\n"
    "h3, summary { margin: 1.5rem 0 .4rem; font-size: 1rem; font-weight: 600 }\n"
    "summary { cursor: pointer }\n"
    "p { max-width: 56rem; color: var(--secondary); white-space: pre-line }\n"
    "p.finding { padding: .7rem 1rem; border-left: 4px solid var(--accent); background: var(--card);\n"
    "  color: var(--text); font-size: 1.1rem }\n"
    "dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .1rem 1.5rem }\n"
    "dt, th { color: var(--secondary) }\n"
    "dd { margin: 0 }\n"
    ".charts, .passages { display: grid; gap: 1rem; margin: 1.25rem 0;\n"
    "  grid-template-columns: repeat(auto-fill, minmax(min(100%, 30rem), 1fr)) }\n"
    ".passages { grid-template-columns: repeat(auto-fit, minmax(min(100%, 20rem), 1fr)) }\n"
    "svg, section { background: var(--card); border-radius: 8px }\n"
    "svg { width: 100%; height: auto; align-self: start }\n"
    "svg text { fill: var(--text) }\n"
    "svg text.secondary { fill: var(--secondary) }\n"
    "svg .whisker { stroke: var(--text) }\n"
    "section { padding: .8rem 1rem }\n"
    "section h3 { margin-top: 0 }\n"
    "section div { white-space: pre-wrap; unicode-bidi: plaintext }\n"
    "mark { background: var(--mark); color: inherit }\n"
    ".table { margin-bottom: 1.25rem; overflow-x: auto }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .2rem .7rem; text-align: right }\n"
    "th { border-bottom: 1px solid var(--border); font-weight: 500; vertical-align: bottom }\n"
    "td { white-space: nowrap }\n"
    ".text { text-align: left; white-space: normal }\n"
    "tbody tr:hover { background: var(--card) }\n"
    ".total { border-top: 1px solid var(--border); font-weight: 600 }\n"
    ".bar { width: 7rem; min-width: 3rem; padding-left: 0 }\n"
    ".bar div { height: .7rem; border-radius: 2px; background: var(--accent) }\n"
    "</style>\n";

static bool is_shown(const report_column *column) { return !(column->is_key && column->is_detail); }

static void write_table(FILE *out, const report_table *table) {
    const bool is_collapsed = table_is_detail(table);
    if (is_collapsed)
        write_element(out, "<details><summary>", table->title ? table->title : table->name, "</summary>\n");
    else if (table->title)
        write_element(out, "<h3>", table->title, "</h3>\n");
    fputs("<div class=\"table\"><table>\n<thead><tr>", out);
    for (size_t i = 0; i < table->column_count; i++)
        if (is_shown(&table->columns[i]))
            write_element(out, table->columns[i].unit == UNIT_TEXT ? "<th class=\"text\">" : "<th>",
                          format_column_title(table, i),
                          table->columns[i].bar_scale_id ? "</th><th></th>" : "</th>");
    fputs("</tr></thead>\n<tbody>\n", out);
    for (size_t row = 0; row < table->row_count; row++) {
        fputs(table_get_row(table, row)->is_total ? "<tr class=\"total\">" : "<tr>", out);
        for (size_t i = 0; i < table->column_count; i++) {
            if (!is_shown(&table->columns[i]))
                continue;
            write_element(out, table->columns[i].unit == UNIT_TEXT ? "<td class=\"text\">" : "<td>",
                          format_cell(table, row, i), "</td>");
            if (table->columns[i].bar_scale_id)
                fprintf(out, "<td class=\"bar\"><div style=\"width: %.1f%%\"></div></td>",
                        100 * table_get_bar_fraction(table, row, i));
        }
        fputs("</tr>\n", out);
    }
    fprintf(out, "</tbody>\n</table></div>%s\n", is_collapsed ? "</details>" : "");
}

static bool has_points(const report_chart *chart) {
    for (const report_series *series = chart->first_series; series; series = series->next)
        if (series->point_count)
            return true;
    return false;
}

static void write_item(FILE *out, const report_item *item) {
    switch (item->kind) {
    case ITEM_HEADING:
        write_element(out, "<h2>", item->text, "</h2>\n");
        break;
    case ITEM_NOTE:
    case ITEM_FINDING:
        write_element(out, item->kind == ITEM_NOTE ? "<p>" : "<p class=\"finding\">", item->text, "</p>\n");
        break;
    case ITEM_FACT:
        write_element(out, "<dt>", item->name, "</dt>");
        write_element(out, "<dd>", item->text, "</dd>\n");
        break;
    case ITEM_PASSAGE:
        write_element(out, "<section><h3>", item->name, "</h3>");
        write_element(out, "<div>", item->text, "");
        if (*item->marked_text)
            write_element(out, "<mark>", item->marked_text, "</mark>");
        write_element(out, "", item->trailing_text, "</div></section>\n");
        break;
    case ITEM_TABLE:
        write_table(out, &item->table);
        break;
    case ITEM_CHART:
        if (has_points(&item->chart))
            render_svg(&item->chart, false, out);
        break;
    }
}

void render_html(report *page, FILE *out) {
    // The container of consecutive items of one kind.
    static const struct {
        const char *open, *close;
    } groups[] = {
        [ITEM_FACT] = {"<dl>\n", "</dl>\n"},
        [ITEM_PASSAGE] = {"<div class=\"passages\">\n", "</div>\n"},
        [ITEM_CHART] = {"<div class=\"charts\">\n", "</div>\n"},
    };
    const char *title = report_copy_text(page, page->title, strlen(page->title));
    fputs(document_head, out);
    write_element(out, "<title>", title, "</title>\n</head>\n<body>\n");
    write_element(out, "<h1>", title, "</h1>\n");
    if (page->subtitle)
        write_element(out, "<p>", report_copy_text(page, page->subtitle, strlen(page->subtitle)), "</p>\n");
    for (const report_item *item = page->first_item, *previous = nullptr; item;
         previous = item, item = item->next) {
        if (groups[item->kind].open && !(previous && previous->kind == item->kind))
            fputs(groups[item->kind].open, out);
        write_item(out, item);
        if (groups[item->kind].close && !(item->next && item->next->kind == item->kind))
            fputs(groups[item->kind].close, out);
    }
    fputs("</body>\n</html>\n", out);
}
